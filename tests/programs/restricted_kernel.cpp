// usage: restricted_kernel COMMAND...
// Runs the command without the system calls that Linux 4.18 lacks, or that Docker's default seccomp profile forbids.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <vector>

int main(int /*argc*/, char** argv) {
  // pidfd_send_signal. Every call that came after Linux 5.0 has this number or a higher one, on every architecture.
  constexpr unsigned kFirstNewCall = 424;
  std::vector<sock_filter> program = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                      BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, kFirstNewCall, 0, 1),
                                      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS)};
  for (const unsigned call : {SYS_add_key, SYS_bpf, SYS_get_mempolicy, SYS_kcmp, SYS_keyctl, SYS_mbind, SYS_mount,
                              SYS_move_pages, SYS_perf_event_open, SYS_pivot_root, SYS_request_key, SYS_set_mempolicy,
                              SYS_setns, SYS_umount2, SYS_unshare, SYS_userfaultfd}) {
    program.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1));
    program.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM));
  }
  if (std::getenv("NO_SUBREAPER") != nullptr) {
    program.insert(program.end(), {BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_prctl, 0, 3),
                                   BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args)),
                                   BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PR_SET_CHILD_SUBREAPER, 0, 1),
                                   BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EINVAL)});
  }
  program.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  const sock_fprog filter{static_cast<unsigned short>(program.size()), program.data()};
  if (::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0) ::execvp(argv[1], argv + 1);
  std::perror("restricted_kernel");
  return 1;
}
