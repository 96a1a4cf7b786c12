# shellcheck shell=bash
# Starting a guest, and judging how it ended. `guest` and `hosts` source this.
#
# A guest is described by a job folder, which it sees as /run/job and in which it leaves its results.
vm=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
caches=${XDG_CACHE_HOME:-$HOME/.cache}/hawser-guest
emulator=(qemu-system-x86_64 -nodefaults -nic none -display none -no-reboot)

# Settings. The emulator copies a byte at a time where the processor claims fast string moves.
model=max,-erms,-fsrm fabric=roce limit=300 cpus=2 memory=3072 writable='' clock=host

prepare_kernel() {  # SERIES
  [ "$(uname -m)" = x86_64 ] || { echo 'guest: the guest runs the programs of an x86-64 host' >&2; exit 2; }
  "$vm/prepare" "$caches/$1" "$1" "$([ "$fabric" != iwarp ] || echo siw)"
}

# Takes COUNT of the machine's two slots, until this process ends. Only the head of the queue takes
# slots, so two that each want both can't end up with one each.
take_turn() {  # COUNT
  local wanted=$1 free=(1 2) index slot
  exec 7>"$caches/queue" && flock 7
  while :; do
    for index in "${!free[@]}"; do
      exec {slot}>"$caches/slot.${free[index]}"
      if flock -n "$slot"; then
        unset 'free[index]'
        if [ $((--wanted)) = 0 ]; then exec 7>&-; return; fi
      else
        exec {slot}>&-
      fi
    done
    sleep 0.2
  done
}

# Some nested hypervisors offer /dev/kvm but can't boot a stock kernel, so try it once a boot.
kvm_works() {  # SERIES
  local verdict
  [ -w /dev/kvm ] || return 1
  verdict=$caches/kvm.$(cat /proc/sys/kernel/random/boot_id)
  if [ ! -e "$verdict" ]; then
    timeout 5 "${emulator[@]}" -kernel "$caches/$1/vmlinux" -accel kvm -cpu host -m 256 \
      -append 'console=ttyS0 panic=-1' -serial "file:$verdict.$BASHPID" </dev/null &>/dev/null || true
    touch "$verdict.$BASHPID" && mv "$verdict.$BASHPID" "$verdict"
  fi
  grep -q 'Unable to mount root' "$verdict"
}

write_job() {  # JOB SERIES COMMAND [SETTING...]
  local cache=$caches/$2
  cp "$vm/boot" "$1/boot"
  printf '%s\n' "cache=${cache@Q} fabric=$fabric writable=${writable@Q} checkout=${PWD@Q}" "${@:4}" >"$1/settings"
  printf 'ulimit -l unlimited -n 65536\ncd %q\n%s\n' "$PWD" "$3" >"$1/command"
}

folder_option() { echo "local,mount_tag=$1,path=${2//,/,,},security_model=none,multidevs=remap"; }

# Prints the command's output, and returns the emulator's status: 124 at the time limit.
run_guest() {  # JOB SERIES [EMULATOR_OPTION...]
  local parameters='console=ttyS0 quiet panic=-1 mitigations=off tsc=reliable cryptomgr.notests init_on_alloc=0'
  # QEMU can keep a breakpoint that the kernel set while patching its own code, if another processor runs that code
  # meanwhile. 6.1 then spins and 6.12 crashes. So `boot` starts the other processors only when the patching is over.
  parameters+=' maxcpus=1 no_ipi_broadcast=1'
  local options=(-virtfs "$(folder_option host /),readonly=on" -virtfs "$(folder_option job "$1")")
  [ -z "$writable" ] || options+=(-virtfs "$(folder_option writable "$writable")")
  # QEMU 7.2 can leave garbage in the flags after a cmpxchg16b, which crashes the slab allocator of 6.12.
  # 6.1 keeps that instruction, since valgrind offers programs no AVX without it.
  local emulated=$model processors=$cpus
  [ "$2" = 6.1 ] || emulated+=,-cx16
  if [ "$clock" = counting ]; then
    options+=(-accel tcg -icount 'shift=0,sleep=off' -cpu "$emulated")
  elif kvm_works "$2"; then
    options+=(-accel kvm -cpu host)
  else
    options+=(-accel 'tcg,thread=multi' -cpu "$emulated")
    # With room for only one processor, QEMU 7.2 leaves out the guest's memory barriers, though its devices run on
    # another thread. About one packet in a million then goes unannounced, and that card sends nothing more.
    if [ "$cpus" = 1 ]; then processors+=,maxcpus=2 parameters+=' nr_cpus=1'; fi
    # On a busy host the kernel can misjudge its timers, and its clock then runs many times too fast.
    # It reads the host's cycle counter, whose rate is half the host's BogoMIPS.
    parameters+=" no_timer_check tsc_early_khz=$(awk '/^bogomips/ {printf "%d", $3 * 500; exit}' /proc/cpuinfo)"
  fi
  timeout --foreground "$limit" "${emulator[@]}" "${options[@]}" -smp "$processors" -m "$memory" \
    -kernel "$caches/$2/vmlinux" -initrd "$caches/$2/initrd" -append "$parameters" \
    -serial "file:$1/console" -serial stdio "${@:3}" </dev/null
}

# Returns the command's status; 124 after a time-out; 125 if the guest died; 126 if its kernel warned.
judge_guest() {  # JOB EMULATOR_STATUS [LABEL]
  local label="guest:${3:+ $3:}"
  if [ "$2" = 124 ]; then
    echo "$label no end after $limit s$([ -e "$1/booted" ] || echo ', and it never finished booting')" >&2
    tail -n 30 "$1/console" >&2
    return 124
  elif [ ! -s "$1/status" ]; then
    echo "$label it died (emulator status $2) $(grep -aE -m 2 'RIP:|Kernel panic' "$1/console" | tr -d '\r\n')" >&2
    tail -n 40 "$1/console" >&2
    return 125
  elif grep -E -A 30 -m 1 '\] (WARNING:|BUG:|kernel BUG|Oops|general protection fault|INFO: task .* blocked)' \
    "$1/kernel-log" >&2; then
    echo "$label the kernel logged the warning above" >&2
    return 126
  fi
  return "$(<"$1/status")"
}
