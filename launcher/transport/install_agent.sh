# shellcheck shell=sh disable=SC2317
# Starts the host's cached copy of the agent, and first asks hvdrun for one if there is none. It needs a POSIX shell and
# coreutils. The shell reads it from stdin, where the files follow, so nothing may come after its last line.
#
# hvdrun sets these before it:
#   hvd_marker    begins each line that is for hvdrun: "send NUMBER", "receiving", or "refused WHY"
#   hvd_id        the hash of the files
#   hvd_files     SIZE:PATH of each
#   hvd_platform  `uname -sm` of hvdrun's machine
#   hvd_distrust  true if an agent has just failed to start on this host
# The names have a prefix, so that no environment variable changes.
# shellcheck disable=SC2154

hvd_in_each_place() {
  hvd_name=hvdrun-agents-${USER:-$LOGNAME}
  for hvd_root in "${XDG_CACHE_HOME:-${HOME:-/dev/null}/.cache}/hvdrun/agents" \
    "/var/tmp/$hvd_name" "${TMPDIR:-/tmp}/$hvd_name" "/dev/shm/$hvd_name"; do
    "$1"
  done
}

# Another user could have made a directory of this name in /var/tmp. Every shell has -O.
# shellcheck disable=SC3067
hvd_is_own() { [ -O "$hvd_root" ] && [ ! -L "$hvd_root" ]; }

hvd_runs() { "$1/bin/hvd-agent" --version >/dev/null </dev/null; }

hvd_is_usable() {
  for hvd_file in $hvd_files; do [ -s "$hvd_root/$hvd_id/${hvd_file#*:}" ] || return; done
  [ -x "$hvd_root/$hvd_id/bin/hvd-agent" ] && { ! $hvd_distrust || hvd_runs "$hvd_root/$hvd_id" 2>/dev/null; }
}

hvd_start() { hvd_is_own && hvd_is_usable && exec "$hvd_root/$hvd_id/bin/hvd-agent"; }

# hvd_receive FILE SIZE. A file that cannot be written is still read to its end, and then removed.
hvd_receive() { head -c "$2" | { cat >"$1" || { cat >/dev/null; rm -f "$1"; }; }; }

# Until stdin ends, tells hvdrun of each second in which the file has grown. hvdrun cannot see that itself, since SSH
# buffers megabytes.
hvd_report_growth() {
  known=0
  while timeout 1 cat; [ $? -eq 124 ] && length=$(wc -c <"$1"); do
    [ "$length" -eq "$known" ] || echo "$hvd_marker receiving"
    known=$length
  done
}

# Fails with status 3 if the copy is whole, but does not run, and with 4 if the login has ended.
hvd_install() (
  umask 077
  mkdir -p "$hvd_root" || exit 1
  hvd_is_own || { echo "$hvd_root is a link, or another user's" >&2 && exit 1; }
  new=$(mktemp -d "$hvd_root/new.XXXXXX") || exit 1
  trap 'rm -rf "$new"' EXIT
  trap 'exit 4' HUP INT PIPE TERM
  copy=$new/$hvd_id
  # By this file the agent knows to renew its copy, and to remove the expired ones.
  mark=$copy/sent-by-hvdrun
  mkdir -p "$copy/bin" "$copy/lib/hvd" && touch "$mark" && chmod 700 "$mark" || exit 1
  [ -x "$mark" ] || { echo "$hvd_root is mounted noexec" >&2 && exit 1; }
  number=0
  for hvd_file in $hvd_files; do
    size=${hvd_file%%:*} file=$copy/${hvd_file#*:}
    echo "$hvd_marker send $number"
    hvd_receive "$file" "$size" | hvd_report_growth "$file"
    [ -e "$file" ] && chmod 700 "$file" || exit 1
    [ "$(wc -c <"$file")" -eq "$size" ] || exit 4
    number=$((number + 1))
  done
  hvd_runs "$copy" || exit 3
  if [ -e "$hvd_root/$hvd_id" ] && ! hvd_is_usable; then mv "$hvd_root/$hvd_id" "$new/damaged"; fi
  # One rename. It fails if another host or job has been faster, whose copy is as good.
  mv "$copy" "$hvd_root/" 2>/dev/null || hvd_is_usable
)

hvd_install_and_start() {
  hvd_install
  case $? in
    0) hvd_start ;;
    3) hvd_why="the copy that hvdrun sent does not run there. Install hvdrun from the wheel, or use --agent-path" ;;
    4) exit 1 ;;
  esac
}

hvd_main() {
  hvd_in_each_place hvd_start
  hvd_own_platform=$(uname -sm)
  if [ "$hvd_own_platform" = "$hvd_platform" ]; then
    hvd_why="no directory there takes a copy of it. Free some space, or use --agent-path"
    hvd_in_each_place hvd_install_and_start
  else
    hvd_why="it is $hvd_own_platform, and hvdrun's own agent is for $hvd_platform. Install hvdrun there, and use --agent-path"
  fi
  echo "$hvd_marker refused $hvd_why"
  exit 1
}

hvd_main
