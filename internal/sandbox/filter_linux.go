package sandbox

import (
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// refusedCalls reach parts of the kernel that namespaces do not divide, or get round the filter.
var refusedCalls = []uint32{
	unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD,
	unix.SYS_IO_URING_SETUP, unix.SYS_OPEN_BY_HANDLE_AT, unix.SYS_SYSLOG, unix.SYS_SETNS,
}

// socketFamilies are those that the network namespace confines. AF_VSOCK, for one, it does not.
var socketFamilies = []uint32{unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK}

// Offsets in struct seccomp_data. An argument's is that of its low half.
const (
	atNumber, atArch, atArg0, atArg1, atArg2, atArg3 = 0, 4, 16, 24, 32, 40
)

// filterCalls installs the seccomp filter on this thread.
func filterCalls() error {
	arch, ok := map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]
	if !ok {
		return fmt.Errorf("there is no filter for %s", runtime.GOARCH)
	}
	type code = []unix.SockFilter
	load := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
	}
	answer := func(action uint32) unix.SockFilter { return unix.SockFilter{Code: unix.BPF_RET, K: action} }
	// when runs the block if the test holds, and skips it otherwise. Every block ends in an answer.
	when := func(test uint16, value uint32, block ...unix.SockFilter) code {
		return append(code{{Code: unix.BPF_JMP | test, K: value, Jf: uint8(len(block))}}, block...)
	}
	allow, refuse := answer(unix.SECCOMP_RET_ALLOW), answer(unix.SECCOMP_RET_ERRNO|uint32(unix.EPERM))
	absent := answer(unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS))
	// byArgument gives one answer if an argument is among the values, and the other if not.
	byArgument := func(offset uint32, test uint16, values []uint32, among, other unix.SockFilter) code {
		block := code{load(offset)}
		for _, value := range values {
			block = append(block, when(test, value, among)...)
		}
		return append(block, other)
	}

	filter := code{load(atArch), {Code: unix.BPF_JMP | unix.BPF_JEQ, K: arch, Jt: 1}, absent, load(atNumber)}
	filter = append(filter, when(unix.BPF_JGE, 0x40000000, absent)...) // the x32 calls
	for _, call := range refusedCalls {
		filter = append(filter, when(unix.BPF_JEQ, call, refuse)...)
	}
	// A new user namespace would bring capabilities back. The flags of clone3
	// cannot be seen, and callers fall back to clone.
	newUser := byArgument(atArg0, unix.BPF_JSET, []uint32{unix.CLONE_NEWUSER}, refuse, allow)
	// A set-id file in the workspace would be one on the host too.
	setID := func(offset uint32) code {
		return byArgument(offset, unix.BPF_JSET, []uint32{unix.S_ISUID}, refuse, allow)
	}
	blocks := map[uint32]code{
		unix.SYS_CLONE3: {absent}, unix.SYS_CLONE: newUser, unix.SYS_UNSHARE: newUser,
		unix.SYS_SOCKET: byArgument(atArg0, unix.BPF_JEQ, socketFamilies, allow, refuse),
		unix.SYS_IOCTL:  byArgument(atArg1, unix.BPF_JEQ, []uint32{unix.TIOCSTI, unix.TIOCLINUX}, refuse, allow),
		unix.SYS_FCHMOD: setID(atArg1), unix.SYS_FCHMODAT: setID(atArg2), unix.SYS_FCHMODAT2: setID(atArg2),
		unix.SYS_OPENAT: setID(atArg3), unix.SYS_MKNODAT: setID(atArg2), unix.SYS_OPENAT2: {absent},
	}
	if runtime.GOARCH == "amd64" { // it also has the older open, creat, chmod and mknod
		blocks[2], blocks[85], blocks[90], blocks[133] = setID(atArg2), setID(atArg1), setID(atArg1), setID(atArg1)
	}
	// open and openat look at their mode only when they create, and callers leave rubbish there otherwise.
	for call, flags := range map[uint32]uint32{unix.SYS_OPENAT: atArg2, 2: atArg1} {
		if creating := blocks[call]; creating != nil {
			const creates = unix.O_CREAT | unix.O_TMPFILE&^unix.O_DIRECTORY
			blocks[call] = append(append(code{load(flags)}, when(unix.BPF_JSET, creates, creating...)...), allow)
		}
	}
	for call, block := range blocks {
		filter = append(filter, when(unix.BPF_JEQ, call, block...)...)
	}
	filter = append(filter, allow)
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}
