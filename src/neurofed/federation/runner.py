"""The task runner that `fx plan initialize` and `fx model save` get their model from."""

from pathlib import Path
from typing import Any, ClassVar

from ..models.stored import StoredModel, save_model
from ..protocol.fixed_point import Vectors
from ..site.private_trainer import PrivateTrainer
from ..site.standard_trainer import StandardTrainer
from ..site.trainer import Trainer
from ..strategies import strategy_of
from ..tasks.registry import load_start, pretrained_model
from .loader import Loader
from .pipeline import from_tensors, to_tensors


class Runner:
    """Gives fx the model as tensors, and chooses a site's trainer."""

    tensor_dict_split_fn_kwargs: ClassVar[dict[str, Any]] = {}

    def __init__(self, data_loader: Loader, **_: Any) -> None:
        self.data_loader, self.plan = data_loader, data_loader.plan
        strategy_of(self.plan)
        self._model: StoredModel | None = None

    def trainer_type(self) -> type[Trainer]:
        return PrivateTrainer if self.plan.private else StandardTrainer

    def initialize_tensorkeys_for_functions(self) -> None:
        """Tensor keys belong to OpenFL's TensorDB, which we do not use."""

    def get_tensor_dict(self, with_opt_vars: bool) -> Vectors:
        model = self._model or pretrained_model(self.plan)
        # Fx writes the initial model next, and does not make its folder.
        Path(self.plan.rules.init_state_path).parent.mkdir(parents=True, exist_ok=True)
        return to_tensors(model)

    def load_native(self, path: str) -> None:
        self._model = load_start(Path(path), self.plan)

    def set_tensor_dict(self, tensor_dict: Vectors, with_opt_vars: bool) -> None:
        self._model = from_tensors(tensor_dict, Path("The .pbuf file"))

    def save_native(self, path: Path) -> None:
        assert self._model
        save_model(path, self._model)


# The names that plans use.
SliceRunner = MgmtRunner = Runner
