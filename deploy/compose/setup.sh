# Fills each empty secret volume with a random value, and gives the results folder to the user $1.
set -eu

for folder in /secrets/*; do
  if [ ! -s "$folder/value" ]; then
    python3 -c 'import secrets; print(secrets.token_hex(32))' > "$folder/value"
  fi
  chmod 444 "$folder/value" # The services run as different users.
done

chown "$1" /runs
