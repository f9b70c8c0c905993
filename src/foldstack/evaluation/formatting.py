"""Number formats that the console and the report share."""

# At or above this magnitude, one decimal place is enough.
LARGE_SCORE = 100
# Below this magnitude, five decimal places would round the value to zero.
SMALL_SCORE = 1e-4
MIN_ROUNDED_FRACTION = 0.001


def format_score(value: float | None) -> str:
    """Format a score or a standard error; None becomes an empty cell."""
    if value is None:
        return ""
    if 0 < abs(value) < SMALL_SCORE:
        return f"{value:.2e}"
    return f"{value:.5f}" if abs(value) < LARGE_SCORE else f"{value:.1f}"


def format_fraction(fraction: float) -> str:
    """Format a fraction as a percentage, without rounding a positive value to zero."""
    if fraction == 0:
        return "0%"
    return f"<{MIN_ROUNDED_FRACTION:.1%}" if fraction < MIN_ROUNDED_FRACTION else f"{fraction:.1%}"
