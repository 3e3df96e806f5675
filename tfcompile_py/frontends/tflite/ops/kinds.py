KINDS: dict[str, list[str]] = {}
