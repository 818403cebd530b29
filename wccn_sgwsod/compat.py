"""Where Detectron2 0.6 and its main branch need different handling. Both call themselves 0.6."""

import logging

from detectron2.config import CfgNode

# Config keys that 0.6 does not know. A run's config leaves them out unless they are changed, so it opens on both.
MAIN_ONLY_KEYS = (
    "FLOAT32_PRECISION",
    "DATALOADER.REPEAT_SQRT",
    "SOLVER.BASE_LR_END",
    "SOLVER.NUM_DECAYS",
    "SOLVER.RESCALE_INTERVAL",
    "MODEL.ROI_BOX_HEAD.USE_FED_LOSS",
    "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE",
    "MODEL.ROI_BOX_HEAD.FED_LOSS_FREQ_WEIGHT_POWER",
    "MODEL.ROI_BOX_HEAD.FED_LOSS_NUM_CLASSES",
)


def silence_telemetry_traceback() -> None:
    """The iopath that 0.6 pins logs a harmless traceback for the first file that each path manager opens."""
    logging.getLogger("iopath.common.file_io").addFilter(lambda record: "telemetry" not in record.getMessage())


def schedule_config(cfg: CfgNode) -> CfgNode:
    """Main divides by BASE_LR to shape a schedule. The rates themselves are the optimiser's, so zero stays zero."""
    cfg = cfg.clone()
    cfg.defrost()
    cfg.SOLVER.BASE_LR = cfg.SOLVER.BASE_LR or 1.0
    return cfg
