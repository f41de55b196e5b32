"""The one exception that users are meant to see."""


class TebError(Exception):
    """A mistake that the user can mend; the message names the cause and the remedy."""
