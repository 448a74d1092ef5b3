# Runs the Redis that holds the replay log, with $1 as its memory limit. Compose and the chart both use it.
set -eu

# Redis is given a hash, on standard input: the password is on no command line, and needs no quoting.
password=$(cat /secrets/redis/value)
hash=$(printf %s "${password:?is empty}" | sha256sum | cut -d ' ' -f 1)

exec redis-server - <<CONFIG
user default on #$hash ~* &* +@all
dir /data
maxmemory $1
maxmemory-policy noeviction
# A chunk is on disk before it is acknowledged.
appendonly yes
appendfsync always
save ""
CONFIG
