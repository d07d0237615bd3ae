# An ACP agent whose prompts are shell scripts: what follows the last `do: ` is run.

update() { printf '{"method":"session/update","params":{"update":{%s}}}\n' "$1"; }
say() { update '"sessionUpdate":"agent_message_chunk","content":{"text":"'"$1"'"}'; }
tool() { update '"sessionUpdate":"tool_call","toolCallId":"'"$1"'","title":"'"$1"'"'; }
answer() { printf '{"id":%s,"result":{%s}}\n' "$id" "$1"; }
pause() { touch "$HOME/at-$1" && hold "$1"; }
# Says the option that was chosen.
ask() {
    options='[{"optionId":"yes","kind":"allow_once"},{"optionId":"no","kind":"reject_once"}]'
    printf '{"id":"q","method":"session/request_permission","params":{"toolCall":{"title":"%s"},"options":%s}}\n' "$1" "$options"
    read -r reply
    reply=${reply#*optionId\":\"}
    say "${reply%%\"*}"
}

models='"models":{"currentModelId":"m","availableModels":[{"modelId":"m"}]}'
while read -r line; do
    id=${line#*\"id\":}
    id=${id%%,*}
    case $line in
    *'"method":"initialize"'*) answer '"agentCapabilities":{"loadSession":true}' ;;
    *'"method":"session/new"'*) answer '"sessionId":"s'$$'",'"$models" ;;
    *'"method":"session/load"'*) say history && answer "$models" ;;
    *'"method":"session/prompt"'*)
        script=${line##*do: }
        eval "${script%%\"*}"
        answer '"stopReason":"end_turn","usage":{"inputTokens":100,"outputTokens":7}'
        ;;
    esac
done
