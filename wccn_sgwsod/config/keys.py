"""The extension's config keys."""

from collections.abc import Iterator, Sequence
from typing import Any

from detectron2.config import CfgNode

from ..hardware import best_device
from ..version import FORMAT_VERSION


def add_wsod_config(cfg: CfgNode) -> None:
    """Add every key. What goes beyond the papers is off here; configs/voc07/default.yaml turns it on."""
    cfg.MODEL.DEVICE = best_device()
    cfg.WSOD = CfgNode()
    _add_data(cfg.WSOD)
    _add_backbone(cfg)
    _add_solver(cfg)
    _add_map_stages(cfg.WSOD)
    _add_heads(cfg.WSOD)


def _add_data(wsod: CfgNode) -> None:
    wsod.FORMAT_VERSION = FORMAT_VERSION
    wsod.CLASS_NAMES = []  # filled in from the training data, with MODEL.ROI_HEADS.NUM_CLASSES
    wsod.LABEL_SELECTION = "best"  # pseudo labels: each tag's "best" box, or several by "voting"
    wsod.WEIGHTS_FINGERPRINT = ""  # filled in: a hash of the files of weights that training starts from
    wsod.PSEUDO_LABELS = ""  # the COCO file that Fast R-CNN trains on
    wsod.PSEUDO_LABEL_THRESHOLD = 0.0  # it leaves out the boxes that score less, but for each tag's best

    wsod.DATA = CfgNode()
    wsod.DATA.ROOT = ""  # `wsod fit`'s DATA; if set, it replaces DATASETS.TRAIN, and any TEST beside that
    wsod.DATA.TAGS = ""
    wsod.DATA.SPLIT = ""
    wsod.DATA.FINGERPRINT = ""  # filled in: a hash of the training images and their labels
    wsod.DATA.UBIQUITOUS_CLASSES = []  # filled in: the indices of the classes that nearly every image has

    wsod.LONG_SIDE = 592  # of the network's input, in pixels; both sides are rounded to the backbone's stride
    wsod.MAX_ZOOM = 1  # training may enlarge the input up to this many times, if the objects turn out to be small
    wsod.ZOOM_LIMIT = 1  # filled in: the MAX_ZOOM under which a run chose its sizes
    wsod.TILE_SIDE = 0  # if positive, the backbone takes a larger input in overlapping tiles of at most this side
    wsod.TRAIN_LONG_SIDES = ()  # if not empty, training draws one of these for each image
    wsod.TEST_LONG_SIDES = ()  # if not empty, scores are averaged over these
    wsod.TEST_FLIP = False  # and over mirror images
    wsod.TEST_VOTING = False  # a weak model's detection is the mean of the boxes that agree with it
    wsod.NESTED_PENALTY = 0.0  # the share of its score that a box loses in or around a better one of its class
    wsod.ENSEMBLE = []  # run folders whose scores are averaged with those of MODEL.WEIGHTS

    wsod.REGIONS = CfgNode()
    wsod.REGIONS.METHOD = "regions"  # "selective-search" or "edgeboxes"; DATASETS.PROPOSAL_FILES_* come first
    wsod.REGIONS.EDGE_MODEL = ""  # OpenCV's structured-edge model for EdgeBoxes, which otherwise uses gradients
    wsod.REGIONS.FILE_AXES = ""  # "xy" or "yx", for a proposal file that departs from its layout's order
    wsod.REGIONS.FILE_ORIGIN = ""  # likewise "0" or "1", the number of the first pixel, or "edge"
    wsod.REGIONS.LONG_SIDE = 500  # superpixels are found at this size
    wsod.REGIONS.CELL = 12  # the side of a superpixel
    wsod.REGIONS.COUNT = 600  # proposals per image; DATASETS.PRECOMPUTED_PROPOSAL_TOPK_* cut them for the heads


def _add_backbone(cfg: CfgNode) -> None:
    cfg.MODEL.BACKBONE.PRETRAINED = True
    cfg.MODEL.BACKBONE.WEIGHTS = ""  # a local file, or a folder with model.safetensors, in place of a download
    cfg.MODEL.TIMM = CfgNode()
    cfg.MODEL.TIMM.NAME = "vit_small_patch14_reg4_dinov2.lvd142m"
    cfg.MODEL.TIMM.MAX_STRIDE = 16  # a network with several strides gives its deepest map within this one
    cfg.WSOD.FROZEN_BACKBONE = False
    cfg.WSOD.PRECISION = "auto"  # "bf16", "fp32", or bf16 where the hardware has it


def _add_solver(cfg: CfgNode) -> None:
    cfg.SOLVER.OPTIMIZER = "SGD"  # or "AdamW"
    cfg.SOLVER.EPOCHS = 0.0  # with MAX_ITER 0, the length of training
    cfg.SOLVER.MIN_ITER = 1  # a floor under EPOCHS, for small data sets
    cfg.SOLVER.WARMUP_SHARE = 0.0  # if positive, replaces WARMUP_ITERS
    cfg.SOLVER.STEP_SHARES = ()  # if not empty, replaces STEPS
    cfg.SOLVER.MAX_GRADIENT_NORM = 0.0  # over the whole model; CLIP_GRADIENTS acts on each parameter alone
    cfg.SOLVER.IMS_PER_PASS = 0  # if positive, a process takes its batch in parts of this size and adds the gradients
    cfg.WSOD.STAGED = False  # train WCCN's stages one after another instead of jointly


def _stage_solver(rate: float, ims_per_batch: int, epochs: float) -> CfgNode:
    """These replace the SOLVER keys of the same names while a stage trains on its own."""
    return CfgNode({"BASE_LR": rate, "IMS_PER_BATCH": ims_per_batch, "EPOCHS": epochs, "MIN_ITER": 300, "MAX_ITER": 0})


def _map_stage(ims_per_batch: int, epochs: float) -> CfgNode:
    stage = CfgNode()
    stage.LOSS_WEIGHT = 1.0
    stage.TOKEN_SHARE = 1.0  # the share of each feature map's cells that a training step looks at
    stage.SOLVER = _stage_solver(3e-3, ims_per_batch, epochs)
    return stage


def _add_map_stages(wsod: CfgNode) -> None:
    wsod.LOCATION = _map_stage(ims_per_batch=8, epochs=4.0)
    wsod.LOCATION.HIDDEN = 1024  # the width of a 3x3 convolution before the classes; 0 for none
    wsod.LOCATION.POOLING = "average"  # "max" or "log_mean_exp"
    wsod.LOCATION.SPREAD_SHARPNESS = 0.0  # if positive, maps spread to similar cells by softmax(this * cosine)
    wsod.LOCATION.BORDER_LEVEL = 0.0  # if positive, a map starts at this share of the way from the border to its peak
    wsod.LOCATION.BORDER_WEIGHT = 0.0  # of a loss that takes the images' edges as negatives for ubiquitous classes

    wsod.SEGMENTATION = _map_stage(ims_per_batch=16, epochs=3.0)
    wsod.SEGMENTATION.ENABLED = False
    wsod.SEGMENTATION.NETWORK = "fcn"  # or an "mlp" of HIDDEN units on each cell
    wsod.SEGMENTATION.HIDDEN = 256
    wsod.SEGMENTATION.LOSS = "points"  # WCCN's Eq. 3, or a cross-entropy on the cells beyond "thresholds"
    wsod.SEGMENTATION.THRESHOLDS = (0.25, 0.4)  # of the location map: background below, object above

    wsod.CLASSIFIER = CfgNode()  # SGWSOD's source of saliency maps
    wsod.CLASSIFIER.ENABLED = False
    wsod.CLASSIFIER.LONG_SIDES = (400, 500, 600)  # it trains at these, and its maps are summed over them
    wsod.CLASSIFIER.SOLVER = _stage_solver(1e-3, ims_per_batch=8, epochs=10.0)

    wsod.SEEDS = CfgNode()
    wsod.SEEDS.RULE = "mask"  # WCCN's; SGWSOD's "contrast"; or the "soft_iou" of regions with the map
    wsod.SEEDS.THRESHOLD = 0.2  # of a map's peak, for "mask"
    wsod.SEEDS.SIGMA = 1000.0  # for "contrast"
    wsod.SEEDS.SNAP = False  # pull the maps to colour edges
    wsod.SEEDS.AVERAGE_BOXES = False  # a mean of the good proposals and the map's extent, not the best proposal
    wsod.SEEDS.MAX_INSTANCES = 8  # per image and class; "contrast" finds one
    wsod.SEEDS.BAG_SIZE = 10  # proposals per instance in WCCN's bag


def _add_heads(wsod: CfgNode) -> None:
    wsod.HEAD = CfgNode()
    wsod.HEAD.COUNT = 1  # weak heads that train side by side; their boxes and scores are averaged
    wsod.HEAD.LOSS_WEIGHT = 1.0  # of the weak head's own losses: WCCN's lambda
    wsod.HEAD.SAMPLES = 0  # if positive, a two-stream head that has seeds trains on them and this many others
    wsod.HEAD.MIRROR_FEATURES = False  # mirror feature maps at random in training
    wsod.HEAD.BOX_SCORE_SCALE = 0.0  # WSDDN's option: pooled features are multiplied by 1 + this * the box's score
    wsod.HEAD.SPATIAL_REGULARISER = 0.0  # the weight of WSDDN's option of that name

    # MODEL.ROI_BOX_HEAD.NAME "ContextBoxEncoder"; it also reads POOLER_RESOLUTION, NUM_FC and FC_DIM there.
    wsod.CONTEXT = CfgNode()
    wsod.CONTEXT.NECK = (128, 48)  # the widths of a 1x1 and a 3x3 convolution
    wsod.CONTEXT.MARGIN = 0.25  # on each side, as a share of the box

    wsod.SALIENCY = CfgNode()
    wsod.SALIENCY.SEED_LOSS_WEIGHT = 0.1  # SGWSOD's lambda_1
    wsod.SALIENCY.SUBNETWORK = True
    wsod.SALIENCY.HIDDEN = 512
    wsod.SALIENCY.LOSS_WEIGHT = 1.0  # SGWSOD's lambda_2

    wsod.COLLAGES = CfgNode()  # pictures of seeds that are laid over each other, for the refinement branch
    wsod.COLLAGES.COUNT = 0
    wsod.COLLAGES.FILL_TO = 2000  # fewer are made where they and the images would be more than this
    wsod.COLLAGES.LONG_SIDE = 448

    wsod.REFINEMENT = CfgNode()
    wsod.REFINEMENT.ENABLED = False
    wsod.REFINEMENT.SAMPLES = 72  # boxes per image and step
    wsod.REFINEMENT.IOU_RAMP = (0.35, 0.75)  # a box's target rises from 0 to 1 over these IoUs with a seed
    wsod.REFINEMENT.REGRESSION_WEIGHT = 0.4
    wsod.REFINEMENT.CLONE_PROBABILITY = 0.0  # of setting copies of a seed beside it, which teaches splitting groups
    wsod.REFINEMENT.PASTE_PROBABILITY = 0.0  # of laying a copy, cut out by its mask, partly over a seed
    wsod.REFINEMENT.SECOND_LOOK = 0  # at test, this many of the best boxes are scored again on the mirrored map


def trains_from_cache(cfg: CfgNode) -> bool:
    """Whether every training step would compute the same features for an image."""
    return cfg.WSOD.FROZEN_BACKBONE and not cfg.WSOD.TRAIN_LONG_SIDES and cfg.INPUT.RANDOM_FLIP == "none"


def flatten(cfg: CfgNode, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf under its dotted name."""
    for name, value in cfg.items():
        if isinstance(value, CfgNode):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def editable(cfg: CfgNode) -> CfgNode:
    """A copy that is not frozen."""
    cfg = cfg.clone()
    cfg.defrost()
    return cfg


def with_classes(cfg: CfgNode, class_names: Sequence[str]) -> CfgNode:
    """A copy of a config for a model of these classes."""
    cfg = editable(cfg)
    cfg.WSOD.CLASS_NAMES = list(class_names)
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(class_names)
    return cfg
