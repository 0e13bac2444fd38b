from meshgate import agent


@agent(project="main")
def shout(text: str) -> str:
    """Repeats what it hears, louder."""
    return text.upper()
