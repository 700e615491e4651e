"""Screened mining: a low-rank copy of the head draws up a shortlist, and the real head decides."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from ..compat.autocast import disable_autocast
from ..compat.patching import replace_forward
from ..mining import RoITargets
from ..ops.cpu import tune_for_cpu
from ..utils.errors import UserError

Score = Callable[[RoITargets], tuple[Tensor, Tensor]]  # returns losses and logits
Select = Callable[[RoITargets, Tensor], Tensor]


@dataclass
class Mined:
    """The result for N images with R RoIs each."""

    losses: Tensor  # (N, R) exact for the selected RoIs; after screening, estimates outside the shortlist
    logits: Tensor  # (N, R, C + 1) likewise
    indices: Tensor  # (N, K) hardest first, with -1 in unused slots
    agreements: dict[int, float] = field(default_factory=dict)  # by audited image, the exact selection's fraction


def mine_exactly(targets: RoITargets, score: Score, select: Select) -> Mined:
    """Score every RoI with the real head."""
    losses, logits = score(targets)
    return Mined(losses, logits, select(targets, losses))


@dataclass
class ScreenOptions:
    """Intervals count the images that one process has mined."""

    rank: int = 256
    shortlist: float = 0.125  # fraction of the candidates, and at least 4 x num
    warmup: int = 20  # mined exactly: a classifier that is still random is hard to approximate
    audit_every: int = 50
    refresh_every: int = 200
    min_agreement: float = 0.97
    on_gpu: bool = True  # on a fast one, the second pass costs more in launches than it saves in arithmetic

    def __post_init__(self) -> None:
        counts = min(self.rank, self.audit_every, self.refresh_every) >= 1 and self.warmup >= 0
        if not (counts and 0 < self.shortlist <= 1 and 0 <= self.min_agreement <= 1):
            raise UserError(f'sampler.screen has a value out of range: {self}')


def _build_linear(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device='meta')
    layer.weight = nn.Parameter(weight, requires_grad=False)
    layer.bias = bias  # type: ignore[assignment]
    return layer


def _map_indices(indices: Tensor, shortlist: Tensor) -> Tensor:
    return torch.where(indices >= 0, shortlist.gather(1, indices.clamp(min=0)), -1)


class Screen:
    """Mines with a shortlist, and now and then checks itself against exact mining."""

    def __init__(self, head: nn.Module, num: int, options: ScreenOptions) -> None:
        self.options, self.num = options, num
        self.layers = [
            m for m in head.modules() if isinstance(m, nn.Linear) and min(m.weight.shape) >= 4 * options.rank
        ]
        # An error in an output layer would go straight into the ranking.
        self.layers = [m for m in self.layers if m not in (head.fc_cls, getattr(head, 'fc_reg', None))]
        if not self.layers:
            raise UserError(
                f'sampler.screen needs fc layers at least {4 * options.rank} wide; remove it or lower its rank'
            )
        self.images, self.fraction = 0, options.shortlist
        self.low_rank_layers: list[nn.Module] = []

    def checkpoint(self) -> dict:
        """Return the state. The copy is made anew after this, as it would be after resuming."""
        self.low_rank_layers = []
        return dict(images=self.images, share=self.fraction)

    def restore(self, state: dict) -> None:
        """Take up a state from ``checkpoint``."""
        self.images, self.fraction, self.low_rank_layers = state['images'], state['share'], []

    def _factorize(self, layer: nn.Linear) -> nn.Module:
        """Return two layers whose product is a truncated SVD of ``layer``."""
        weight = layer.weight
        with disable_autocast(weight.device), torch.random.fork_rng([weight.device] if weight.is_cuda else []):
            left, singular_values, right = torch.svd_lowrank(weight, self.options.rank, niter=1)
        projection = _build_linear((right * singular_values).T, None)
        tune_for_cpu(projection, bf16=False)
        return nn.Sequential(projection, _build_linear(left, layer.bias))

    @contextmanager
    def _use_low_rank_layers(self) -> Iterator[None]:
        self.low_rank_layers = self.low_rank_layers or [self._factorize(layer) for layer in self.layers]
        with ExitStack() as stack:
            for layer, low_rank_layer in zip(self.layers, self.low_rank_layers, strict=True):
                stack.enter_context(replace_forward(layer, low_rank_layer))
            yield

    def _get_shortlist_size(self, candidate_count: int, fraction: float) -> int:
        return round(fraction / self.options.shortlist * max(4 * self.num, self.options.shortlist * candidate_count))

    def applies_on(self, device: torch.device) -> bool:
        """Return whether mining is screened on ``device``."""
        return device.type == 'cpu' or self.options.on_gpu

    def mine(self, targets: RoITargets, score: Score, select: Select) -> Mined:
        """Mine one image (N = 1), inside the scorer's read-only pass. The fallbacks synchronize with the host."""
        candidate_count = int(targets.valid.sum())
        options, size = self.options, self._get_shortlist_size(candidate_count, self.fraction)
        image_index, self.images = self.images - options.warmup, self.images + 1
        if image_index % options.refresh_every == 0:
            self.low_rank_layers = []
        audit = image_index % options.audit_every == 0
        # A shortlist of half the candidates saves nothing. Audits continue, so that a widened one can narrow again.
        useful_size = self._get_shortlist_size(candidate_count, options.shortlist) if audit else size
        if image_index < 0 or 2 * useful_size >= candidate_count:
            return mine_exactly(targets, score, select)
        with self._use_low_rank_layers():
            losses, logits = score(targets)
        order = losses.masked_fill(~targets.valid, -torch.inf).argsort(descending=True, stable=True)[
            :, :candidate_count
        ]
        shortlist = order[:, :size].sort().values
        if audit:
            return self._audit(targets, order, shortlist, mine_exactly(targets, score, select), select)
        rescored = mine_exactly(targets.gather(shortlist), score, select)
        if (rescored.indices < 0).any():  # NMS exhausted the shortlist
            return mine_exactly(targets, score, select)
        losses[0, shortlist], logits[0, shortlist] = rescored.losses, rescored.logits
        return Mined(losses, logits, _map_indices(rescored.indices, shortlist))

    def _audit(self, targets: RoITargets, order: Tensor, shortlist: Tensor, exact: Mined, select: Select) -> Mined:
        indices = _map_indices(select(targets.gather(shortlist), exact.losses.gather(1, shortlist)), shortlist)
        exact_indices, fell_back = exact.indices[exact.indices >= 0], bool((indices < 0).any())
        exact.agreements[0] = 1.0 if fell_back else float(torch.isin(exact_indices, indices).float().mean())
        if fell_back or exact.agreements[0] < self.options.min_agreement:
            self.fraction = min(1.0, self.fraction * 1.5)
        elif torch.isin(exact_indices, order[:, : self._get_shortlist_size(order.shape[1], self.fraction / 1.5)]).all():
            self.fraction = max(self.options.shortlist, self.fraction / 1.5)
        return exact
