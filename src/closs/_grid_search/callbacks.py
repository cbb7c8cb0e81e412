"""scikit-learn's fit callbacks, which arrived in version 1.9, for a search. Before that version a task does nothing."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self

from .._search.pipelines import Arguments

try:
    from sklearn.callback import with_callbacks
except ImportError:

    def with_callbacks(method: Any) -> Any:
        return method


HOOKS = ("on_fit_task_begin", "on_fit_task_end")


@dataclass(frozen=True)
class Task:
    """A node in the tree of tasks that `GridSearchCV` shows to callbacks."""

    search: Any
    context: Any  # a CallbackContext, or None
    requested: Mapping[str, Collection[str]]  # for each hook, the names of the metadata that it gets

    @classmethod
    def root(cls, search: Any, subtasks: int, routed: Mapping[str, Any]) -> Self:
        """`routed` is the result of `process_routing`, or empty. Callbacks take part in routing from version 1.10."""
        # The underscore keeps this method from users: it is the documented way for an estimator to support callbacks.
        context = search._init_callback_context(max_subtasks=subtasks) if hasattr(search, "set_callbacks") else None
        return cls(
            search,
            context,
            {hook: list(routed["callback"][hook]) if "callback" in routed else ["sample_weight"] for hook in HOOKS},
        )

    def subtask(self, name: str, **options: Any) -> Self:
        return self if self.context is None else replace(self, context=self.context.subcontext(name, **options))

    @contextmanager
    def running(self, rows: Arguments | None = None) -> Iterator[None]:
        self._call(HOOKS[0], rows)
        yield
        self._call(HOOKS[1], rows)

    def passed_to(self, estimator: Any) -> AbstractContextManager[None]:
        """Lets an estimator that supports callbacks, such as a Pipeline, report its own subtasks."""
        if self.context is None or not hasattr(estimator, "set_callbacks"):
            return nullcontext()
        return self.context.propagate_callback_context(estimator)

    def _call(self, hook: str, rows: Arguments | None) -> None:
        if self.context is None:
            return
        arguments = {}
        if rows is not None:
            metadata = {name: value for name, value in rows.metadata.items() if name in self.requested[hook]}
            arguments = {"X": rows.X, "y": rows.y, "metadata": metadata or None}
        getattr(self.context, f"call_{hook}")(estimator=self.search, **arguments)
