"""Units as tables spell them, with their factors to SI."""

import re
import unicodedata

from difflow.base.times import DURATIONS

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
# A level's unit is often run together with its datum, as in mAOD.
_DATUMS = ("aod", "ahd", "asl", "amsl", "msl", "nap", "+nap", "nn", "+nn", "ünn", "nhn", "ünhn", "ngf", "navd88")
LEVELS = {**LENGTHS, **{unit + datum: LENGTHS[unit] for unit in ("m", "cm", "ft") for datum in _DATUMS}}
DISCHARGES = {
    **dict.fromkeys(("m3/s", "cumecs"), 1.0),
    **dict.fromkeys(("cfs", "ft3/s"), FOOT**3),
    **{f"m3/{period}": 1 / DURATIONS[period] for period in ("sec", "min", "h", "hr", "d", "day")},
    **{f"l/{period}": 0.001 / DURATIONS[period] for period in ("s", "sec", "min", "h")},
    # Megalitres: no gauge counts millilitres by the day.
    **dict.fromkeys(("ml/d", "ml/day"), 1000 / DURATIONS["d"]),
    "kcfs": 1000 * FOOT**3,
}
SPEEDS = {
    **{"m/s": 1.0, "ft/s": FOOT, "cm/s": 0.01, "mm/s": 0.001, "km/h": 1 / 3.6, "mph": 0.44704, "knots": 1852 / 3600},
    **{
        f"{depth}/{period}": LENGTHS[depth] / DURATIONS[period]
        for depth in ("mm", "cm", "in")
        for period in ("min", "h", "hr", "hour", "d", "day")
    },
}
_CONCENTRATIONS = {
    **dict.fromkeys(("kg/m3", "g/l"), 1.0),
    **dict.fromkeys(("mg/l", "g/m3"), 1e-3),
    **dict.fromkeys(("μg/l", "ug/l", "mg/m3"), 1e-6),
}
_BY_SI_UNIT = {"m": LEVELS, "m³/s": DISCHARGES, "m/s": SPEEDS, "kg/m³": _CONCENTRATIONS}
# All that a gauge may measure.
READINGS = {**LEVELS, **DISCHARGES, **SPEEDS, **_CONCENTRATIONS, "si": 1.0}
_IN_BRACKETS = re.compile(r"[(\[]\s*([^()\[\]]*[^()\[\] -])\s*[)\]]$")


def si_unit(unit: str | None) -> str | None:
    """What a reading in this unit is converted to, if that is known."""
    return next((si for si, units in _BY_SI_UNIT.items() if plain(unit or "") in units), None)


def in_brackets(header: str) -> str | None:
    return match[1] if (match := _IN_BRACKETS.search(header)) else None


def looks_like_unit(text: str) -> bool:
    """As "acre-ft/d" does, but not "left bank", nor "u/s" for upstream."""
    return bool(re.fullmatch(r"(?![ud]/s)[^/ ]*[^\W\d][^/ ]*/[^\W\d]+\d?|mgd|gpm|dm|km|yd", plain(text)))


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
