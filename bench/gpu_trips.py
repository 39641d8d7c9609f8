"""How often each loop and branch of a StableHLO program runs, counted by running it on the CPU."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.backend import get_compile_options
from jax.extend.mlir import ir, passmanager
from jax.extend.mlir.dialects import stablehlo

_WHILE, _CASE = "stablehlo.while", "stablehlo.case"


def _main(module: ir.Module) -> Any:
    return ir.SymbolTable(module.operation)["main"]


def _run_passes(module: ir.Module, passes: str) -> None:
    passmanager.PassManager.parse(f"builtin.module({passes})").run(module.operation)


def _bodies(site: Any) -> list[ir.Block]:
    """A loop's body, or a switch's branches."""
    blocks = [region.blocks[0] for region in site.regions]
    return blocks[1:] if site.name == _WHILE else blocks


def _sites_in(block: ir.Block) -> list[Any]:
    return [op.operation for op in block.operations if op.operation.name in (_WHILE, _CASE)]


def _sites(block: ir.Block) -> Iterator[Any]:
    for site in _sites_in(block):
        yield site
        for body in _bodies(site):
            yield from _sites(body)


def _inline(block: ir.Block, functions: ir.SymbolTable) -> None:
    """Inline the calls that lead to a site, so that each use of one is counted apart."""
    for op in [op.operation for op in block.operations]:
        if op.name in (_WHILE, _CASE):
            for body in _bodies(op):
                _inline(body, functions)
        elif op.name == "func.call":
            callee = functions[op.attributes["callee"].value]
            _inline(callee.entry_block, functions)
            if _sites_in(callee.entry_block):
                copy = callee.clone(ip=False)
                *steps, end = copy.entry_block.operations
                for argument, operand in zip(copy.arguments, op.operands, strict=True):
                    argument.replace_all_uses_with(operand)
                for result, value in zip(op.results, end.operands, strict=True):
                    result.replace_all_uses_with(value)
                for step in steps:
                    step.move_before(op)
                op.erase()
                copy.erase()


def name_sites(module: ir.Module) -> int:
    """Name the loops and switches `site0`, `site1`, …, and say how many there are.

    XLA keeps each name as the `op_name` of the compiled instruction.
    """
    block = _main(module).entry_block
    with module.context:
        _inline(block, ir.SymbolTable(module.operation))
        _run_passes(module, "symbol-dce")
        sites = list(_sites(block))
        for number, site in enumerate(sites):
            site.location = ir.Location.name(f"site{number}", site.location)
    return len(sites)


def _replace(op: Any, operands: list[ir.Value], results: list[ir.Type]) -> Any:
    """`op` with more operands and more results."""
    new = ir.Operation.create(
        op.name,
        [*op.results.types, *results],
        [*op.operands, *operands],
        regions=len(op.regions),
        ip=ir.InsertionPoint(op),
    )
    for old_region, region in zip(op.regions, new.regions, strict=True):
        old_region.blocks[0].append_to(region)
    for old_result, result in zip(op.results, new.results, strict=False):
        old_result.replace_all_uses_with(result)
    op.erase()
    return new.operation


def _constant(array: np.ndarray) -> ir.Value:
    return stablehlo.constant(ir.DenseElementsAttr.get(array))


def _count(block: ir.Block, counts: ir.Value, units: Iterator[np.ndarray]) -> None:
    """Make `block` also return `counts`, plus one for itself and for each block run inside it."""
    unit = next(units)
    for site in _sites_in(block):
        site = _replace(site, [counts] if site.name == _WHILE else [], [counts.type])
        if site.name == _WHILE:
            for region in site.regions:
                counts = region.blocks[0].add_argument(counts.type, site.location)
        for body in _bodies(site):
            _count(body, counts, units)
        counts = site.results[len(site.results) - 1]
    end = block.operations[len(block.operations) - 1].operation
    with ir.InsertionPoint(end):
        _replace(end, [stablehlo.add(counts, _constant(unit))], [])


def _shares(block: ir.Block, times: int, counts: Iterator[int]) -> list[list[float]]:
    shares = []
    for site in _sites_in(block):
        own: list[float] = []
        shares.append(own)
        for body in _bodies(site):
            count = next(counts)
            own.append(count / max(times, 1))
            shares += _shares(body, count, counts)
    return shares


def measure_trips(module: ir.Module, arguments: list[Any]) -> list[list[float]]:
    """For each site, how often its body or each of its branches runs, on average, per visit.

    The module must have been through `name_sites`, and is changed to return its counts last.
    """
    main = _main(module)
    block = main.entry_block
    units = np.eye(1 + sum(len(_bodies(site)) for site in _sites(block)), dtype=np.int32)
    with module.context, ir.Location.unknown():
        with ir.InsertionPoint.at_block_begin(block):
            zeros = _constant(0 * units[0])
        _count(block, zeros, iter(units))
        signature = ir.FunctionType.get(main.type.inputs, [*main.type.results, zeros.type])
        main.attributes["function_type"] = ir.TypeAttr.get(signature)
        del main.attributes["res_attrs"]
        # The CPU's compiler aborts on the chlo.scan that CUDA gets for a cumulative sum.
        stablehlo.register_stablehlo_passes()
        module = module.operation.clone()  # this pass adds loops, which are not counted
        _run_passes(module, "func.func(chlo-legalize-to-stablehlo)")
    cpu = jax.devices("cpu")[0]
    options = get_compile_options(num_replicas=1, num_partitions=1)
    program = cpu.client.compile_and_load(str(module), [cpu], options)
    counts = iter(np.asarray(program.execute(jax.device_put(arguments, cpu))[-1]).tolist())
    return _shares(block, next(counts), counts)
