import json
from pathlib import Path


def write(name, figures):
    Path(__file__).with_name("results").mkdir(exist_ok=True)
    (Path(__file__).with_name("results") / f"speed_{name}.json").write_text(json.dumps(figures, indent=1) + "\n")
