"""Units as tables spell them, with their factors to SI."""

FOOT = 0.3048
LENGTHS = {
    **dict.fromkeys(("m", "metres", "meters"), 1.0),
    **dict.fromkeys(("ft", "feet"), FOOT),
    **dict.fromkeys(("in", "inches"), FOOT / 12),
    **{"cm": 0.01, "mm": 0.001},
}
DURATIONS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
    "ms": 0.001,
}


def plain(unit: str) -> str:
    return unit.strip().lower().replace("^", "")
