"""A mypy plugin that types `df.dm`. Enable it with `plugins = ["polars_dm.interop.mypy"]`."""

from collections.abc import Callable

from mypy.nodes import MDEF, SymbolTableNode, TypeInfo, Var
from mypy.plugin import AttributeContext, ClassDefContext, Plugin
from mypy.types import AnyType, Instance, Type, TypeOfAny

_NAMESPACE_MODULE = "polars_dm.api.namespaces"
_NAMESPACE_BY_CLASS = {
    "polars.dataframe.frame.DataFrame": "FrameNamespace",
    "polars.lazyframe.frame.LazyFrame": "FrameNamespace",
    "polars.expr.expr.Expr": "ExprNamespace",
}


class NamespacePlugin(Plugin):
    def get_customize_class_mro_hook(self, fullname: str) -> Callable[[ClassDefContext], None] | None:
        return _declare_dm_attribute if fullname in _NAMESPACE_BY_CLASS else None

    def get_attribute_hook(self, fullname: str) -> Callable[[AttributeContext], Type] | None:
        owner, _, attribute = fullname.rpartition(".")
        if attribute != "dm" or owner not in _NAMESPACE_BY_CLASS:
            return None

        def infer_namespace_type(context: AttributeContext) -> Type:
            symbol = self.lookup_fully_qualified(f"{_NAMESPACE_MODULE}.{_NAMESPACE_BY_CLASS[owner]}")
            if symbol is None or not isinstance(symbol.node, TypeInfo):
                context.api.fail('"dm" exists only after "import polars_dm"', context.context)
                return context.default_attr_type
            return Instance(symbol.node, [context.type] * len(symbol.node.type_vars))

        return infer_namespace_type


def _declare_dm_attribute(context: ClassDefContext) -> None:
    """Give a Polars class a `dm` attribute. Its type comes later, since our modules import Polars."""
    owner = context.cls.info
    attribute = Var("dm", AnyType(TypeOfAny.special_form))
    attribute.info, attribute._fullname = owner, f"{owner.fullname}.dm"
    owner.names["dm"] = SymbolTableNode(MDEF, attribute, plugin_generated=True)


def plugin(version: str) -> type[Plugin]:
    return NamespacePlugin
