# Speaks as Claude Code does. The script before this one defines `on_prompt`, which may set `result`.

session=s$$
for flag; do
    case $flag in --resume=*) session=${flag#*=} ;; esac
done
while read -r line; do
    case $line in
    *'"initialize"'*)
        echo '{"type":"control_response","response":{"subtype":"success","request_id":"open","response":{}}}'
        ;;
    *'"type":"user"'*)
        printf '{"type":"system","subtype":"init","session_id":"%s","model":"m"}\n' "$session"
        result='"is_error":false'
        on_prompt "$line"
        printf '{"type":"result","subtype":"success",%s}\n' "$result"
        ;;
    *'"interrupt"'*) exit ;;
    esac
done
