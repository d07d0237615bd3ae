# Stands for Claude Code. Each prompt runs the next of the scripts in ~/turns, if there is one.

on_prompt() {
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
