"""Functions given as machine code. Inline assembly would abort: llvmlite has only the host's assembler."""


def raw_function(declaration: str, code: str) -> str:
    """The IR of a function whose whole body is `code`: lines of hexadecimal bytes, each with a comment after ';'.

    Link it after optimisation, which would conclude that it never returns.
    """
    data = bytes.fromhex("".join(line.partition(";")[0] for line in code.splitlines()))
    escaped = "".join(f"\\{byte:02X}" for byte in data)
    return f'define {declaration} naked prologue [{len(data)} x i8] c"{escaped}" {{\n  unreachable\n}}\n'
