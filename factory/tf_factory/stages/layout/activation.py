"""The scripts that set variables when an environment is activated, and put them back afterwards."""

from collections.abc import Iterable, Mapping

from tf_factory.formats import templates
from tf_factory.model.bindings import Variable


def scripts(name: str, variables: Iterable[Variable], context: Mapping[str, object]) -> dict[str, str]:
    rendered = [each._replace(value=templates.render_text(each.value, context)) for each in variables]
    values = {"variables": rendered}
    return {
        f"etc/conda/{action}.d/{name}.sh": templates.render_recipe_file(f"{action}.sh.j2", values)
        for action in ("activate", "deactivate")
    }
