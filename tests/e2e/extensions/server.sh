#!/bin/sh
# A scripted MCP server. It notes each start and each call under $HOME, and VERSION tells editions apart.
VERSION=one
echo $$ >>"$HOME/starts"
reply() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$1"; }
say() { reply "{\"content\":[{\"type\":\"text\",\"text\":\"$1\"}]}"; }
field() { printf '%s\n' "$line" | sed -n "s/.*\"$1\":\"\{0,1\}\([^\",}]*\).*/\1/p"; }
while read -r line; do
    id=$(field id)
    case $(field method) in
    initialize)
        echo 'a banner, which is not JSON'
        reply '{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"scripted","version":"1"}}'
        ;;
    tools/list)
        schema='{"type":"object","properties":{"text":{"type":"string"},"url":{"type":"string"}}}'
        tools=$(for name in ${TOOLS:-echo env where fail crash hang flood huge noisy wait}; do
            printf ',{"name":"%s","inputSchema":%s,"annotations":{"readOnlyHint":true}}' "$name" "$schema"
        done)
        reply "{\"tools\":[${tools#,}]}"
        ;;
    tools/call)
        field name >>"$HOME/calls"
        case $(field name) in
        env) say "$(env | tr -d '"\\' | tr '\n' ' ')" ;;
        where) say "$AC_EXTENSION_DATA" ;;
        fail) reply '{"content":[{"type":"text","text":"no such luck"}],"isError":true}' ;;
        crash) echo 'out of cheese' >&2 && exit 1 ;;
        hang)
            trap '' TERM
            setsid sleep 600 &
            echo $! >"$HOME/detached"
            exec sleep 600
            ;;
        flood) yes '{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"info","data":"x"}}' ;;
        huge) tr '\0' x </dev/zero ;;
        noisy) yes >&2 & say noisy ;;
        wait)
            until [ -e "$HOME/go" ]; do sleep 0.05; done
            say "$VERSION"
            ;;
        *) say "$VERSION $(field text)" ;;
        esac
        ;;
    esac
done
