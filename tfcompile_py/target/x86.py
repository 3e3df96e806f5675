"""Where `cpuid` reports each x86 extension that LLVM may pick for arithmetic and data movement."""

from typing import NamedTuple

EAX, EBX, ECX, EDX = range(4)
EXTENDED = 0x80000000

# Bits of XCR0: the registers that the operating system must save.
_YMM, _ZMM, _TILES, _APX = 0x6, 0xE6, 3 << 17, 1 << 19
# Linux kills a process that uses AMX without first making this system call: arch_prctl(ARCH_REQ_XCOMP_PERM, tiles).
ASK_FOR_TILES = (158, 0x1023, 18)
TILES = "amx-int8"


class Bit(NamedTuple):
    leaf: int
    subleaf: int
    register: int
    position: int
    saved_state: int = 0


OS_SAVES_STATE = Bit(1, 0, ECX, 27)

FEATURE_BITS = {
    "sse3": Bit(1, 0, ECX, 0),
    "ssse3": Bit(1, 0, ECX, 9),
    "fma": Bit(1, 0, ECX, 12, _YMM),
    "sse4.1": Bit(1, 0, ECX, 19),
    "sse4.2": Bit(1, 0, ECX, 20),
    "movbe": Bit(1, 0, ECX, 22),
    "popcnt": Bit(1, 0, ECX, 23),
    "avx": Bit(1, 0, ECX, 28, _YMM),
    "f16c": Bit(1, 0, ECX, 29, _YMM),
    "bmi": Bit(7, 0, EBX, 3),
    "avx2": Bit(7, 0, EBX, 5, _YMM),
    "bmi2": Bit(7, 0, EBX, 8),
    "avx512f": Bit(7, 0, EBX, 16, _ZMM),
    "avx512dq": Bit(7, 0, EBX, 17),
    "avx512ifma": Bit(7, 0, EBX, 21),
    "avx512cd": Bit(7, 0, EBX, 28),
    "avx512bw": Bit(7, 0, EBX, 30),
    "avx512vl": Bit(7, 0, EBX, 31),
    "avx512vbmi": Bit(7, 0, ECX, 1),
    "avx512vbmi2": Bit(7, 0, ECX, 6),
    "gfni": Bit(7, 0, ECX, 8),
    "avx512vnni": Bit(7, 0, ECX, 11),
    "avx512bitalg": Bit(7, 0, ECX, 12),
    "avx512vpopcntdq": Bit(7, 0, ECX, 14),
    "avx512fp16": Bit(7, 0, EDX, 23),
    TILES: Bit(7, 0, EDX, 25, _TILES),
    "avxvnni": Bit(7, 1, EAX, 4),
    "avx512bf16": Bit(7, 1, EAX, 5),
    "avxifma": Bit(7, 1, EAX, 23),
    "avxvnniint8": Bit(7, 1, EDX, 4),
    "avxneconvert": Bit(7, 1, EDX, 5),
    "avxvnniint16": Bit(7, 1, EDX, 10),
    "avx10.1": Bit(7, 1, EDX, 19),
    "avx10.2": Bit(0x24, 0, EBX, 1),  # The low byte is the version, and 2 is the first with this bit.
    **dict.fromkeys(("egpr", "ndd", "ccmp", "nf", "cf", "zu", "ppx", "push2pop2"), Bit(7, 1, EDX, 21, _APX)),
    "lzcnt": Bit(EXTENDED + 1, 0, ECX, 5),
    "sse4a": Bit(EXTENDED + 1, 0, ECX, 6),
    "xop": Bit(EXTENDED + 1, 0, ECX, 11),
    "fma4": Bit(EXTENDED + 1, 0, ECX, 16),
    "tbm": Bit(EXTENDED + 1, 0, ECX, 21),
}
