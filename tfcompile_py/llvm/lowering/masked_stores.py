"""Avoid a fault of LLVM 22 on AVX-512, which writes past the end of a buffer.

It merges a `trunc` into a masked store; if the mask, or a half of it, then has one lane, it stores that lane whole.
"""

import itertools
import re

_STORE = re.compile(
    r"^.*@llvm\.masked\.store\.\w+\.p0\((<\d+ x (i\d+)> .*?), ptr (?:nonnull )?(?:align \d+ )?(.*), "
    r"<\d+ x i1> <(i1 [^>]*)>\).*$",
    re.MULTILINE,
)


def unmask_stores(optimized: str) -> str:
    """Store integers one by one wherever the mask is a constant, as it is in the last trip of a vectorised loop."""
    numbers = itertools.count()

    def lane_by_lane(store: re.Match[str]) -> str:
        vector, element, address, mask = store.groups()
        lines = []
        for lane, bit in enumerate(mask.split(", ")):
            if bit == "i1 true":
                name = f"%unmasked.{next(numbers)}"
                lines += [
                    f"{name} = extractelement {vector}, i32 {lane}",
                    f"{name}.at = getelementptr {element}, ptr {address}, i32 {lane}",
                    f"store {element} {name}, ptr {name}.at, align 1",
                ]
        return "\n".join(lines)

    return _STORE.sub(lane_by_lane, optimized)
