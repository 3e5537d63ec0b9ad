# scripts/lint and .ci/compile-rest source this file. Most of the time that a tool spends on a small source goes on its
# headers, so this joins the sources that have the same flags into one translation unit.

# These sources test what their own headers declare, or have names that clash with another source's.
separate_sources=(tests/headers/ backends/cuda/tests/interop.cu backends/cuda/blocking_calls.cpp backends/hip/tests/driver.cpp
  backends/kokkos/conformance/foreign.cpp bench/bridge.cpp conformance/ranks/)

# Groups the entries of a compilation database, with the largest groups first. A group has the include directories and
# the macros of all its members. A generated source is already a unit of its own.
groups_of_entries='
  def paths_and_macros: " (?:-I|-D|-isystem[= ]?)[^ ]+";
  def common_flags: .command | gsub(paths_and_macros + "| -[oc] [^ ]+| -x c\\+\\+|( -Xcompiler=| )-fPIC| -fno-sanitize=thread"; "");
  def is_generated: .file | startswith($root + "/build/");
  def is_in($paths): .file | ltrimstr($root + "/") | [startswith($paths[])] | any;
  group_by(if is_generated or is_in($separate | split(" ")) then [.file]
           else [.directory, common_flags, is_in(["bench/", "examples/", "tools/"])] end)
  | sort_by([(.[0] | is_generated | not), -length])[]
  | . as $members
  | {members: ., unit: (.[0] | .command = common_flags
      + (reduce ($members[].command | scan(paths_and_macros)) as $flag ([]; . + ([$flag] - .)) | add // ""))}'

# print_member SOURCE NAMESPACE
# The text is copied and not included, because some warnings apply only to the main file. A source that defines nothing
# for other files goes into a namespace of its own, which opens after its last #include.
print_member() {
  awk -v folder="$(dirname "$1")" -v wrapper="$2" '
    { lines[NR] = $0 }
    /^#if/ { ++depth }
    /^#include/ { is_after_include = 1 }
    /^#endif/ { --depth }
    is_after_include && depth == 0 { headers_end = NR; is_after_include = 0 }
    /^namespace [a-z_:0-9]+ \{/ { has_named_namespace = 1 }
    /^int main\(/ { has_main = 1 }
    END {
      is_wrapped = !has_named_namespace && (has_main || lines[NR] == "}  // namespace")
      # A macro definition ends the run of lines in which clang-tidy looks for a repeated #include.
      print "#define PERCH_NEXT_SOURCE\n#undef PERCH_NEXT_SOURCE"
      for (number = 1; number <= NR; ++number) {
        line = lines[number]
        if (line ~ /^#include "/ && split(line, parts, "\"") && (getline unused <(folder "/" parts[2])) > 0) {
          close(folder "/" parts[2])
          line = parts[1] "\"" folder "/" parts[2] "\"" parts[3]
        }
        # Only the global main may end without a return statement.
        if (line ~ /^int main\(.*\{$/) is_in_main = 1
        if (is_in_main && line ~ /^\}/) {
          if (lines[number - 1] !~ /^  return /) print "  return 0;"
          is_in_main = 0
        }
        print line
        if (is_wrapped && number == headers_end) print "namespace " wrapper " {  // NOLINT(*-concat-nested-namespaces)"
      }
      if (is_wrapped) print "}"
    }' "$1"
}

# check_group CHECK FOLDER
# If the joined sources fail, each is checked alone, and that decides. So a clash between two sources only costs time.
check_group() {
  local sources source count=0 status=0
  mapfile -t sources < <(jq -r '.members[].file' "$2/group.json")
  if ((${#sources[@]} > 1)); then
    for source in "${sources[@]}"; do print_member "$source" "source_$((++count))"; done >"$2/joined.cpp"
    jq --arg file "$2/joined.cpp" '[.unit | .file = $file | .command += " -o \($file).o -c \($file)"]' "$2/group.json" \
      >"$2/compile_commands.json"
    if "$1" "$2" "$2/joined.cpp" >"$2/joined.log" 2>&1; then return; fi
    echo "perch: $2/joined.cpp fails (see joined.log there), so its $count sources are checked one by one"
  fi
  jq .members "$2/group.json" >"$2/compile_commands.json"
  for source in "${sources[@]}"; do "$1" "$2" "$source" || status=1; done
  return $status
}

# check_combined CHECK FOLDER
# Runs the function CHECK on everything in FOLDER/compile_commands.json, in parallel. CHECK gets a folder with a
# compilation database, and one of its files.
check_combined() {
  local group folders=()
  rm -rf "$2"/group-*
  jq -c --arg root "$root" --arg separate "${separate_sources[*]}" "$groups_of_entries" "$2/compile_commands.json" \
    >"$2/groups.jsonl"
  while read -r group; do
    folders+=("$2/group-${#folders[@]}")
    mkdir "${folders[-1]}"
    echo "$group" >"${folders[-1]}/group.json"
  done <"$2/groups.jsonl"
  ((${#folders[@]} > 0)) || die "$2/compile_commands.json has no source to check"
  export -f print_member check_group "${1?}"
  printf '%s\n' "${folders[@]}" | xargs -d '\n' -n 1 -P "$(nproc)" bash -euo pipefail -c 'check_group "$0" "$1"' "$1"
}
