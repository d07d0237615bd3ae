# Stands for Claude Code, which reports its costs and limits as it works. What follows the last
# `do: ` of a prompt is run as a shell script.

event() { printf '{"type":"stream_event","event":{%s}}\n' "$1"; }
say() { event '"type":"content_block_delta","delta":{"type":"text_delta","text":"'"$1"'"}'; }
pause() { touch "$HOME/at-$1" && hold "$1"; }
# Makes a request to the model `m` that writes this many tokens.
spend() {
    event '"type":"message_start","message":{"id":"one","model":"m"}'
    event '"type":"message_delta","usage":{"output_tokens":'"$1"'}'
}
# Ends the turn at a limit that resets in this many seconds.
limit() {
    info='"status":"rejected","rateLimitType":"five_hour","resetsAt":'$(($(date +%s) + $1))
    printf '{"type":"rate_limit_event","rate_limit_info":{%s}}\n' "$info"
    result='"is_error":true,"api_error_status":429,"result":"limit reached"'
}
on_prompt() {
    script=${1##*do: }
    eval "${script%%\"*}"
}
