"""Windows grows a stack one page at a time, and each C runtime has its own name for the function that does so."""

from tfcompile_py.llvm.lowering.raw import raw_function
from tfcompile_py.target import Target

STACK_PROBE = "tfcompile.probe_stack"

# Touches each page of the `rax` bytes below the caller's stack pointer, and changes no register.
STACK_PROBE_MODULE = raw_function(
    f'void @"{STACK_PROBE}"()',
    """
    51                    ;       push rcx
    50                    ;       push rax
    48 8d 4c 24 18        ;       lea  rcx, [rsp + 24]
    48 3d 00 10 00 00     ; page: cmp  rax, 4096
    72 12                 ;       jb   last
    48 81 e9 00 10 00 00  ;       sub  rcx, 4096
    48 85 09              ;       test [rcx], rcx
    48 2d 00 10 00 00     ;       sub  rax, 4096
    eb e6                 ;       jmp  page
    48 29 c1              ; last: sub  rcx, rax
    48 85 09              ;       test [rcx], rcx
    58                    ;       pop  rax
    59                    ;       pop  rcx
    c3                    ;       ret
    """,
)


def has_own_probe(target: Target) -> bool:
    return target.system == "windows" and target.architecture == "x86_64"
