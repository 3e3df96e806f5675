"""What kernel generators know about a CPU. All of it follows from names and features, so builds are reproducible."""

from dataclasses import dataclass, field

from tfcompile_py.target.triples import Triple, parse_triple
from tfcompile_py.target.x86 import FEATURE_BITS, TILES

# The features that change the code we write, by architecture.
TRACKED_FEATURES = {
    "x86_64": ("sse2", *FEATURE_BITS),
    "aarch64": ("neon", "dotprod"),
    "arm": ("neon", "vfp2sp", "vfp4d16sp", "mclass", "dsp", "mve", "mve.fp"),
    "riscv32": ("f",),
    "riscv64": ("d", "v"),
    "wasm32": ("simd128",),
}

# KiB of L1 data and L2 cache for one core, by the start of the CPU's name. The first match counts.
_CACHES = {
    ("znver5",): (48, 1024),
    ("skylake-avx512", "skylake_avx512"): (32, 1024),
    ("nehalem", "westmere", "sandybridge", "ivybridge", "haswell", "broadwell", "skylake"): (32, 256),
    ("sapphirerapids", "emeraldrapids", "graniterapids", "diamondrapids"): (48, 2048),
    ("icelake-server", "tigerlake", "alderlake", "raptorlake", "meteorlake", "arrowlake", "lunarlake"): (48, 1280),
    ("icelake-client", "rocketlake"): (48, 512),
    ("apple-",): (128, 2048),
    ("neoverse-", "cortex-x", "grace"): (64, 1024),
    ("cortex-m",): (16, 64),
}


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str = ""  # For LLVM: what is added to the CPU's features or taken from them.
    pointer_bytes: int = 8
    vector_bytes: int = 16  # 4 where there is no vector unit.
    vector_registers: int = 16
    has_fma: bool = False
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    has_masked_memory: bool = False  # Whether loading or storing part of a vector is as cheap as the whole.
    enabled: frozenset[str] = field(default=frozenset(), repr=False)  # The tracked features in force, however implied.

    @property
    def architecture(self) -> str:
        """One of the keys of `TRACKED_FEATURES`."""
        return parse_triple(self.triple).architecture

    @property
    def system(self) -> str:
        """One of linux, android, freebsd, windows, macos, ios, wasi, emscripten and none."""
        return parse_triple(self.triple).system

    @property
    def is_microcontroller(self) -> bool:
        """Whether memory and code are scarce, and there are no caches to plan for."""
        return self.system == "none" and self.architecture in ("arm", "riscv32") and not self.has("neon")

    def has(self, feature: str) -> bool:
        assert any(feature in tracked for tracked in TRACKED_FEATURES.values()), f"{feature} is not tracked"
        return feature in self.enabled

    def baseline(self) -> "Target":
        """The target of code that runs before the CPU has been checked. Only x86 CPUs can be checked."""
        if self.architecture != "x86_64":
            return self
        return describe(parse_triple(self.triple), "x86-64", "", frozenset({"sse2"}))


def describe(triple: Triple, cpu: str, features: str, enabled: frozenset[str]) -> Target:
    if triple.system != "linux" or not enabled >= {"avx512bw", "avx512vnni"}:
        enabled -= {TILES}
    vector_bytes, registers, has_fma = _vector_unit(triple.architecture, enabled)
    if triple.system == "none" and enabled >= {"mclass", "dsp"} and "mve" not in enabled:
        # LLVM's older scheduler, which a generic CPU gets, spills the sums of a register tile.
        features = ",".join(filter(None, ("+use-misched", features)))
    usual_caches = (32, 1024 if vector_bytes == 64 else 512)
    l1, l2 = next((sizes for names, sizes in _CACHES.items() if cpu.startswith(names)), usual_caches)
    return Target(
        triple.text,
        cpu,
        features,
        pointer_bytes=4 if triple.architecture in ("arm", "riscv32", "wasm32") else 8,
        vector_bytes=vector_bytes,
        vector_registers=registers,
        has_fma=has_fma,
        l1_bytes=l1 << 10,
        l2_bytes=l2 << 10,
        has_masked_memory=bool(enabled & {"avx512f", "v"}),
        enabled=enabled,
    )


def _vector_unit(architecture: str, enabled: frozenset[str]) -> tuple[int, int, bool]:
    """The bytes of a register, the number of registers, and whether they have a fused multiply-add."""
    match architecture:
        case "x86_64" if "avx512f" in enabled:
            return 64, 32, True
        case "x86_64":
            return 32 if "avx" in enabled else 16, 16, bool(enabled & {"fma", "fma4"})
        case "aarch64":
            return 16, 32, True
        case "arm" if "neon" in enabled:
            return 16, 16, "vfp4d16sp" in enabled
        case "arm" if "mve" in enabled:
            return 16, 8, "vfp4d16sp" in enabled
        case "arm":
            return 4, 32 if "vfp2sp" in enabled else 8, "vfp4d16sp" in enabled
        case "riscv32":
            return 4, 32 if "f" in enabled else 16, "f" in enabled
        case "riscv64":
            return 16 if "v" in enabled else 4, 32, "d" in enabled
        case _:  # A WebAssembly engine maps its values to as few as 16 registers.
            return 16 if "simd128" in enabled else 4, 16, False
