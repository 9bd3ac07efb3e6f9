import grimp


def test_no_module_is_part_of_an_import_cycle():
    """Imports inside functions and under `TYPE_CHECKING` count too."""
    graph = grimp.build_graph("truelap", exclude_type_checking_imports=False, cache_dir=None)
    assert graph.direct_import_exists(importer="truelap", imported="truelap.api.load")
    cycles = [
        (module, *way_back)
        for module in sorted(graph.modules)
        for imported in graph.find_modules_directly_imported_by(module)
        if (way_back := graph.find_shortest_chain(imported, module))
    ]
    assert cycles == []
