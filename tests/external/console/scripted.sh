# Stands for Claude Code. Each prompt runs the next of the scripts in ~/turns, if there is one.

run_next() {
    for script in "$HOME"/turns/*; do
        [ -e "$script" ] || return
        mv "$script" "$HOME/turn-$$"
        # shellcheck disable=SC1090
        . "$HOME/turn-$$"
        return
    done
}
# Waits for an answer, and keeps it. Follow-ups are passed over.
await_answer() {
    while read -r reply; do
        case $reply in
        *control_response*) printf '%s\n' "$reply" >>"$HOME/answers" && return ;;
        *'"interrupt"'*) exit ;;
        esac
    done
}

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
        run_next
        echo '{"type":"result","subtype":"success","is_error":false}'
        ;;
    *'"interrupt"'*) exit ;;
    esac
done
