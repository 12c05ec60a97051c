# What the checks under real systemd have in common. They give it `inside`, which runs a command on their machine, and a folder $work.
step() { echo "== $*"; }
fail() { echo "FAILED: $*" >&2; exit 1; }
same() { [ "$2" = "$3" ] || fail "$1: got '$2', want '$3'"; }
has() { [[ $2 == *"$3"* ]] || fail "$1: got '$2', want '$3' in it"; }
prints() { [[ $(inside "${@:2}") == *"$1"* ]]; }
unit() { inside systemctl show --value --property "$1" "${2-mcnd}"; }
unit_is() { [ "$(unit "$1")" = "$2" ]; }

eventually() {
  local deadline=$((SECONDS + ${patience-120}))
  until "$@" >"$work/last" 2>&1; do
    [ $SECONDS -lt $deadline ] || fail "gave up waiting for '$*': $(cat "$work/last")"
    sleep 0.2
  done
}

serves() { inside curl --fail --silent --show-error --max-time 5 http://192.0.2.2/; }
containers() { inside pgrep -d ' ' -x web; }

deploy() {
  inside mcnctl image import /root/web.tar
  inside mcnctl apply -f /root/web.yaml --wait --timeout 2m
  eventually serves
}

# undisturbed COMMAND...: the daemon is another afterwards, while the containers are the same and answer throughout.
undisturbed() {
  local daemon before
  daemon=$(unit MainPID) before=$(containers)
  "$@" &
  while kill -0 $! 2>/dev/null; do
    serves >/dev/null || fail "a request failed during '$*'"
    sleep 0.1
  done
  wait $!
  [ "$(unit MainPID)" != "$daemon" ] || fail "'$*' did not restart mcnd"
  has "the unit's status" "$(unit ActiveState) $(unit StatusText)" "active Ready"
  same "the containers after '$*'" "$(containers)" "$before"
  serves >/dev/null
}
