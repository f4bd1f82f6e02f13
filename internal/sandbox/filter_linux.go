package sandbox

import (
	"fmt"
	"runtime"
	"slices"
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

// Calls that only amd64 has. Elsewhere these numbers are others'.
const amd64Open, amd64Creat, amd64Chmod, amd64Mknod = 2, 85, 90, 133

// A block is part of a filter. Each way through it ends in an answer.
type block []unix.SockFilter

func answer(action uint32) block { return block{{Code: unix.BPF_RET, K: action}} }

func load(offset uint32) block {
	return block{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}}
}

// when runs a block if a test of what was loaded holds, and skips it otherwise.
func when(test uint16, value uint32, then block) block {
	return append(block{{Code: unix.BPF_JMP | test, K: value, Jf: uint8(len(then))}}, then...)
}

// choose runs one block if an argument passes the test with any of the values, and the other if not.
func choose(offset uint32, test uint16, values []uint32, then, otherwise block) block {
	b := load(offset)
	for _, value := range values {
		b = append(b, when(test, value, then)...)
	}
	return append(b, otherwise...)
}

func filterFor(arch uint32) block {
	allow := answer(unix.SECCOMP_RET_ALLOW)
	refuse := answer(unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM))
	absent := answer(unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS))
	// A new user namespace would bring capabilities back.
	noNewUser := choose(atArg0, unix.BPF_JSET, []uint32{unix.CLONE_NEWUSER}, refuse, allow)
	// A set-id file in the workspace would be one on the host too.
	noSetID := func(mode uint32) block { return choose(mode, unix.BPF_JSET, []uint32{unix.S_ISUID}, refuse, allow) }
	// open looks at its mode only when it creates, and callers leave rubbish there otherwise.
	opening := func(flags, mode uint32) block {
		return choose(flags, unix.BPF_JSET, []uint32{unix.O_CREAT | unix.O_TMPFILE&^unix.O_DIRECTORY}, noSetID(mode), allow)
	}
	calls := map[uint32]block{
		// The arguments of these two cannot be seen, and callers fall back to the older calls.
		unix.SYS_CLONE3:  absent,
		unix.SYS_OPENAT2: absent,

		unix.SYS_CLONE:     noNewUser,
		unix.SYS_UNSHARE:   noNewUser,
		unix.SYS_SOCKET:    choose(atArg0, unix.BPF_JEQ, socketFamilies, allow, refuse),
		unix.SYS_IOCTL:     choose(atArg1, unix.BPF_JEQ, []uint32{unix.TIOCSTI, unix.TIOCLINUX}, refuse, allow),
		unix.SYS_OPENAT:    opening(atArg2, atArg3),
		unix.SYS_MKNODAT:   noSetID(atArg2),
		unix.SYS_FCHMOD:    noSetID(atArg1),
		unix.SYS_FCHMODAT:  noSetID(atArg2),
		unix.SYS_FCHMODAT2: noSetID(atArg2),
	}
	if arch == unix.AUDIT_ARCH_X86_64 {
		calls[amd64Open] = opening(atArg1, atArg2)
		for _, call := range []uint32{amd64Creat, amd64Chmod, amd64Mknod} {
			calls[call] = noSetID(atArg1)
		}
	}
	for _, call := range refusedCalls {
		calls[call] = refuse
	}

	const firstX32Call = 0x40000000
	native := slices.Concat(load(atNumber), when(unix.BPF_JGE, firstX32Call, absent))
	for call, b := range calls {
		native = append(native, when(unix.BPF_JEQ, call, b)...)
	}
	skipIfNative := block{{Code: unix.BPF_JMP | unix.BPF_JEQ, K: arch, Jt: 1}}
	return slices.Concat(load(atArch), skipIfNative, absent, native, allow)
}

// filterCalls installs the seccomp filter on this thread.
func filterCalls() error {
	arch, ok := map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]
	if !ok {
		return fmt.Errorf("there is no filter for %s", runtime.GOARCH)
	}
	filter := filterFor(arch)
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}
