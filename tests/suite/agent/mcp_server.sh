# An MCP server whose faults a test gives it. $1 is a folder for its notes, $2 is run at its start,
# $3 for each call, and $4 for a handshake.
cd "$1" && echo $$ >> pids
send() { printf '{"jsonrpc":"2.0",%s}\n' "$1"; }
answer() { send "\"id\":$id,\"result\":$1"; }
refuse() { send "\"id\":$id,\"error\":{\"code\":-32601,\"message\":\"$1\"}"; }
say() { answer "{\"content\":[{\"type\":\"text\",\"text\":\"$1\"}]}"; }
greet() { answer "{\"protocolVersion\":\"2025-06-18\",$offers,\"serverInfo\":{\"name\":\"a\",\"version\":\"1\"}}"; }
tool=poke
offers='"capabilities":{"tools":{}}'
modern='"resultType":"complete","supportedVersions":["2026-07-28"],"ttlMs":0,"cacheScope":"private"'

eval "$2"
while read -r line; do
    printf '%s\n' "$line" >> heard
    id=${line#*\"id\":}
    id=${id%%,*}
    case $line in
        *'"initialize"'*) eval "${4:-greet}" ;;
        *'"server/discover"'*) answer "{$modern,$offers}" ;;
        *'"tools/list"'*) answer "{\"tools\":[{\"name\":\"$tool\",\"inputSchema\":{\"type\":\"object\"}}]}" ;;
        *'"tools/call"'*) eval "$3" ;;
    esac
done
