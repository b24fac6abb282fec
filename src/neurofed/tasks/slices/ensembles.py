"""One model from slices models that were trained apart."""

from collections.abc import Sequence

from ...errors import NeurofedError
from ...models.lineage import Lineage
from ...models.stored import StoredModel
from ...privacy.guarantee import composed
from .settings import SliceMetadata


def join(models: Sequence[StoredModel], combine: str) -> StoredModel:
    described = [m.metadata for m in models if isinstance(m.metadata, SliceMetadata)]
    if len(described) < len(models) or any(
        "+" in metadata.model.backbone for metadata in described
    ):
        raise NeurofedError("An ensemble is made of slices models that are not ensembles.")
    first = described[0]
    for metadata in described:
        for name, found, wanted in (
            ("classes", (metadata.classes, metadata.merge), (first.classes, first.merge)),
            ("image_size", metadata.model.image_size, first.model.image_size),
            ("frozen_bfloat16", metadata.model.frozen_bfloat16, first.model.frozen_bfloat16),
            ("mirror", metadata.model.mirror, first.model.mirror),
        ):
            if found != wanted:
                raise NeurofedError(f"The models differ in {name}, which an ensemble's must share.")
    members = [metadata.model for metadata in described]
    changes = {"backbone": "+".join(member.backbone for member in members), "combine": combine}
    settings = max(members, key=lambda member: bool(member.train_from)).model_copy(update=changes)
    guarantees = [metadata.privacy for metadata in described if metadata.privacy]
    caveats = [*dict.fromkeys(caveat for metadata in described for caveat in metadata.caveats)]
    if 0 < len(guarantees) < len(described):
        caveats.append("A member was trained without privacy, so the ensemble has no guarantee.")
    lineages = [metadata.get_lineage() for metadata in described]
    ancestors = [digest for lineage in lineages for digest in lineage.ancestors]
    metadata = SliceMetadata(
        lineage=Lineage(
            ancestors=(*(model.digest() for model in models), *ancestors),
            site_hashes=tuple(
                sorted({site for lineage in lineages for site in lineage.site_hashes})
            ),
            complete=all(lineage.complete for lineage in lineages),
        ),
        caveats=caveats,
        privacy=composed(guarantees) if len(guarantees) == len(described) else None,
        **first.model_dump(include={"classes", "seed", "merge", "leave_out"}),
        synthetic=any(metadata.synthetic for metadata in described),
        round=max(metadata.round or 0 for metadata in described),
        model=settings,
        members=members if members != settings.members else [],
    )
    arrays = {
        name.replace(".", f".{index}.", 1): array
        for index, model in enumerate(models)
        for name, array in model.arrays.items()
    }
    return StoredModel(metadata, arrays)
