"""What `wsod check` prints."""

from typing import Any

from ..data.advice import images_by_class
from ..data.inspection import Inspection
from ..data.shelves import cache_folder
from ..engine.estimate import Estimate
from ..errors import listing


def check_summary(inspection: Inspection, estimate: Estimate | None) -> dict[str, Any]:
    tag_set = inspection.tag_set
    return {
        "images": {record["name"]: sorted(tag_set.tags[record["name"]]) for record in inspection.records},
        "classes": {tag: len(images) for tag, images in images_by_class(tag_set).items()},
        "negatives": sum(not tags for tags in tag_set.tags.values()),
        "left_out": list(tag_set.left_out),
        "warnings": inspection.warnings,
        "faults": inspection.faults,
        "estimate": estimate._asdict() if estimate else None,
    }


def size_text(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count > 1e9 else f"{count / 1e6:.0f} MB"


def check_text(summary: dict[str, Any]) -> str:
    counts = summary["classes"] | ({"(no tag)": summary["negatives"]} if summary["negatives"] else {})
    lines = [f"{len(summary['images'])} usable images, {len(summary['classes'])} classes"]
    lines += [f"{count:>8}  {tag}" for tag, count in counts.items()]
    lines += [f"warning: {warning}" for warning in summary["warnings"]]
    if faults := summary["faults"]:
        lines.append(f"faults:{listing(faults, len(faults))}")
    if estimate := summary["estimate"]:
        minutes, run, cache = (
            estimate["seconds"] / 60,
            size_text(estimate["run_bytes"]),
            size_text(estimate["cache_bytes"]),
        )
        lines.append(
            f"A first fit takes about {max(1, round(minutes))} min here. "
            f"It writes {run} to the run folder and {cache} to {cache_folder()}."
        )
        if (zoom := estimate["possible_zoom"]) > 1:
            lines.append(f"If the objects turn out to be small, time and cache grow up to {zoom**2} times.")
    return "\n".join(lines)
