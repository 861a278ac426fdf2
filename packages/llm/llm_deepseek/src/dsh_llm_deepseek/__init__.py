def apply(ctx: object) -> None:
    pass
