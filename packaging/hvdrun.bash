# shellcheck shell=bash
# Completion for hvdrun. It needs the bash-completion package.

# usage: _hvdrun_value SOURCE WORD
_hvdrun_value() {
  case $1 in
    file) _filedir ;;
    directory) _filedir -d ;;
    host)
      # Of a list, only the last entry.
      _known_hosts_real -a -p "${2%"${2##*,}"}" -- "${2##*,}"
      compopt -o nospace 2>/dev/null
      ;;
    other) ;;
    *) mapfile -t COMPREPLY < <(compgen -W "${1//|/ }" -- "$2") ;;
  esac
}

# Hands over to the completion of the program, which is the word with this index.
_hvdrun_program() {
  # COMP_WORDS is also split at = and :.
  local before offset length=0
  printf -v before %s "${words[@]:0:$1}"
  for ((offset = 0; length < ${#before}; offset++)); do ((length += ${#COMP_WORDS[offset]})); done
  _command_offset "$offset"
}

_hvdrun() {
  # shellcheck disable=SC2034
  local cur prev words cword index values=0 source
  _init_completion -n =: || return
  # For each flag, how many values it takes, and where they come from.
  local -A flags=(
    # @BASH_FLAGS@
  )
  for ((index = 1; index < cword; index++)); do
    if [[ ${words[index]} == -- ]]; then
      _hvdrun_program $((index + 1))
      return
    elif [[ ${words[index]} == -* ]]; then
      read -r values source <<<"${flags[${words[index]}]-0}"
    elif ((values > 0)); then
      values=$((values - 1))
    elif [[ ${words[index]} != *=* ]]; then
      _hvdrun_program "$index"
      return
    fi
  done

  if [[ $cur == -*=* ]]; then
    read -r values source <<<"${flags[${cur%%=*}]-0 other}"
    cur=${cur#*=}
    _hvdrun_value "$source" "$cur"
  elif [[ $cur == -* ]]; then
    mapfile -t COMPREPLY < <(compgen -W "${!flags[*]}" -- "$cur")
  elif ((values > 0)); then
    _hvdrun_value "$source" "$cur"
  else
    _hvdrun_program "$cword"
    return
  fi
  __ltrim_colon_completions "$cur"
}

complete -F _hvdrun hvdrun
