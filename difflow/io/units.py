"""Units as tables spell them, with their factors to SI."""

import re
import unicodedata

FOOT, US_FOOT = 0.3048, 1200 / 3937
LENGTHS = {
    **dict.fromkeys(("m", "metres", "meters"), 1.0),
    **dict.fromkeys(("ft", "feet"), FOOT),
    **dict.fromkeys(("in", "inches"), FOOT / 12),
    **{"cm": 0.01, "mm": 0.001},
}
MAP_LENGTHS = {
    **LENGTHS,
    **dict.fromkeys(("metre", "meter"), 1.0),
    **dict.fromkeys(("us-ft", "ftus", "foot_us", "us_survey_foot", "us_survey_feet"), US_FOOT),
    **dict.fromkeys(("us survey foot", "us survey feet"), US_FOOT),
    **{"foot": FOOT, "km": 1000.0},
}
DURATIONS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
    "ms": 0.001,
}
DISCHARGES = {
    **dict.fromkeys(("m3/s", "cumecs"), 1.0),
    **dict.fromkeys(("cfs", "ft3/s"), FOOT**3),
    "l/s": 0.001,
}
# All that a gauge may measure: lengths, speeds, discharges, rates of rain and concentrations.
READINGS = {
    **LENGTHS,
    **DISCHARGES,
    **dict.fromkeys(("si", "m/s", "kg/m3", "g/l"), 1.0),
    **{"ft/s": FOOT, "cm/s": 0.01, "mm/s": 0.001},
    **{
        f"{depth}/{period}": LENGTHS[depth] / DURATIONS[period]
        for depth in ("mm", "cm", "in")
        for period in ("min", "h", "hr", "hour", "d", "day")
    },
    **dict.fromkeys(("mg/l", "g/m3"), 1e-3),
    **dict.fromkeys(("μg/l", "ug/l", "mg/m3"), 1e-6),
}


def plain(unit: str) -> str:
    return _with_slash(_in_ascii(unit).strip().lower().replace("^", ""))


def _with_slash(text: str) -> str:
    """mm/h for mm / h, mm per h and mm h-1."""
    text = re.sub(r"[ .·]([A-Za-z]+)\^?[-−]([13])\b", lambda match: f"/{match[1]}{match[2].strip('1')}", text)
    return re.sub(r" ?/ ?| per ", "/", text)


def _in_ascii(unit: str) -> str:
    return unicodedata.normalize("NFKC", unit).replace("−", "-")


def split_unit(header: str, known: dict[str, float]) -> tuple[str, str | None]:
    """A column's name and its unit, from "level (cm)", "level [cm]" or "level_cm". An unknown one stays in the name."""
    # Else "rain (mm per hour)" would be a length in millimetres.
    spelt = re.sub(r"[(\[][^()\[\]]*[)\]]$", lambda match: _with_slash(_in_ascii(match[0])), header)
    spelt = re.sub(r"_(mm|cm|m|m3|ft|ft3|mg)_(?:per_)?([a-z]+)$", r"_\1/\2", spelt, flags=re.IGNORECASE)
    match = re.fullmatch(r"(.*?)\s*[(\[]\s*([^()\[\] ]+)[^()\[\]]*[)\]]|(.*)[_ ]([^_ ]{2,}|m|s|h)|()(\w{3,})", spelt)
    name, unit = filter(lambda group: group is not None, match.groups()) if match else (header, "")
    # "in" is as likely to mean an inlet as inches, unless it is in brackets.
    if plain(unit) not in known or (plain(unit) == "in" and match and match[4]):
        return header, None
    return name or header, plain(unit)
