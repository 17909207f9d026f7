"""A stack of recurrent layers on any cell: its parameters, its inputs, and the choice of backend."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from nlp_lstm.cells.equations import Cell
from nlp_lstm.cells.step import Step
from nlp_lstm.kernels import fused, reference, vendor
from nlp_lstm.kernels.backends import BACKENDS, Request
from nlp_lstm.kernels.engine import as_type, compute_dtype, load_passes
from nlp_lstm.kernels.layer_call import LayerCall
from nlp_lstm.kernels.layout import Layout
from nlp_lstm.kernels.reference import Trace
from nlp_lstm.nn.dropout import check_probability, drop_rows, dropout_mask, dropped

_TORCH_MODES = {"lstm": "LSTM", "gru": "GRU", "rnn_tanh": "RNN_TANH", "rnn_relu": "RNN_RELU"}
_BIASES = ("bias_ih", "bias_hh")


class RecurrentStack(nn.RNNBase):
    """What `LSTM`, `GRU` and `RNN` share. The positional arguments after `cell` are torch's.

    Args:
        layer_norm: normalise the input projection, the recurrent projection and the cell state (Ba et al.).
        recurrent_dropout: one mask for each sequence on the recurrent input (Gal and Ghahramani).
        weight_dropout: one mask for each call on the recurrent weight (DropConnect).
        locked_dropout: `dropout` between layers keeps one mask for each sequence.
        merge: how the two directions are joined after each layer.
        forget_bias: the initial bias of the gate that keeps the memory. None leaves torch's random one.
        chrono: start the gates with memories that last up to so many steps (Tallec and Ollivier). It
            overrides `forget_bias`, and changes nothing in a cell without gates.
        orthogonal: start each gate's recurrent weight as an orthogonal matrix.
        backend: "auto" chooses. Any other raises where it cannot serve.
    """

    def __init__(
        self,
        cell: Cell,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        layer_norm: bool = False,
        recurrent_dropout: float = 0.0,
        weight_dropout: float = 0.0,
        locked_dropout: bool = False,
        merge: Literal["concat", "sum"] = "concat",
        forget_bias: float | None = None,
        chrono: int | None = None,
        orthogonal: bool = False,
        backend: str = "auto",
    ) -> None:
        if backend not in BACKENDS:
            raise ValueError(f"backend must be one of {', '.join(BACKENDS)}, not {backend!r}")
        if merge not in ("concat", "sum"):
            raise ValueError(f"merge must be 'concat' or 'sum', not {merge!r}")
        if proj_size and not cell.has_cell_state:
            raise ValueError("proj_size is only supported for LSTM, not RNN or GRU")
        if forget_bias is not None and not (bias and cell.keep_gate):
            raise ValueError("forget_bias needs bias=True and a cell with a forget or update gate")
        if chrono is not None and not (bias and chrono >= 2):
            raise ValueError("chrono needs bias=True and at least 2 steps")
        self.step = Step(cell, bias, layer_norm)
        self.recurrent_dropout = check_probability("recurrent_dropout", recurrent_dropout)
        self.weight_dropout = check_probability("weight_dropout", weight_dropout)
        self.locked_dropout = locked_dropout
        self.merge = merge
        self.forget_bias = forget_bias
        self.chrono = chrono
        self.orthogonal = orthogonal
        self.backend = backend
        self._built = False
        # torch checks the arguments and names the parameters, on the meta device so that no random number is used.
        mode = _TORCH_MODES[vendor.KERNELS.get(cell, "lstm" if cell.has_cell_state else "gru")]
        sizes = (input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, proj_size)
        super().__init__(mode, *sizes, device="meta")
        for layer in range(num_layers):
            for name, shape in self._shapes(layer).items():
                for suffix in self._suffixes(layer):
                    setattr(self, name + suffix, nn.Parameter(torch.empty(shape, device=device, dtype=dtype)))
        self._built = True
        self.reset_parameters()
        self._init_flat_weights()

    @property
    def output_size(self) -> int:
        return (self.proj_size or self.hidden_size) * (
            2 if self.bidirectional and self.merge == "concat" else 1
        )

    def _suffixes(self, layer: int) -> tuple[str, ...]:
        return (f"_l{layer}", f"_l{layer}_reverse") if self.bidirectional else (f"_l{layer}",)

    def _shapes(self, layer: int) -> dict[str, tuple[int, ...]]:
        width, step = self.hidden_size, self.step
        gate_width = len(step.cell.gates) * width
        shapes: dict[str, tuple[int, ...]] = {
            "weight_ih": (gate_width, self.output_size if layer else self.input_size),
            "weight_hh": (gate_width, self.proj_size or width),
        }
        for name, length in step.vectors.items():
            shapes[name] = (length * width,)
        if self.proj_size:
            shapes["weight_hr"] = (self.proj_size, width)
        return shapes

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """As torch does, drawing the same numbers, unless an option says otherwise."""
        if not self._built:
            return
        gates, bound = self.step.cell.gates, self.hidden_size**-0.5
        for name, parameter in self.named_parameters():
            if name.startswith(("gain_", "bias_cell", "peephole")):
                parameter.fill_(name.startswith("gain_"))
            elif name.startswith("weight_hh") and self.orthogonal:
                for block in parameter.chunk(len(gates)):
                    block.copy_(nn.init.orthogonal_(torch.empty_like(block, dtype=torch.float32)))
            else:
                parameter.uniform_(-bound, bound)
            if name.startswith(_BIASES) and self.forget_bias is not None:
                keep = parameter.chunk(len(gates))[gates.index(self.step.cell.keep_gate)]
                keep.fill_(self.forget_bias if name.startswith("bias_ih") else 0.0)
        if self.chrono is not None and (self.step.cell.keep_gate or "input" in gates):
            for suffix in (suffix for layer in range(self.num_layers) for suffix in self._suffixes(layer)):
                self._start_chrono(suffix, self.chrono)

    def _start_chrono(self, suffix: str, steps: int) -> None:
        """A unit keeps 1 - 1/t of its memory and lets in 1/t of the new, for a random t from 2 to `steps`."""
        cell = self.step.cell
        own, recurrent = (getattr(self, name + suffix).view(len(cell.gates), -1) for name in _BIASES)
        odds = torch.empty_like(own[0], dtype=torch.float32).uniform_(1, steps - 1)
        for gate, sign in ((cell.keep_gate, 1), ("input", -1)):
            if gate in cell.gates:
                own[cell.gates.index(gate)] = sign * odds.log()
                recurrent[cell.gates.index(gate)] = 0

    def flatten_parameters(self) -> None:
        if self._built and self.step.cell in vendor.KERNELS and self.merge == "concat":
            super().flatten_parameters()

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        """As torch's module of the same name: the output, and the final state."""
        if torch.compiler.is_compiling() and not torch.compiler.is_exporting():
            # Compiling would unroll the time loop, which is fused already.
            return torch.compiler.disable(self._call)(input, hx, None)
        return self._call(input, hx, None)

    def summary(self, final: Any) -> Tensor:
        """[B, D * H]: the top layer's last hidden state in each direction, from the final state of a batch."""
        hidden = final[0] if isinstance(final, tuple) else final
        return torch.cat(hidden.unbind()[-2:], 1) if self.bidirectional else hidden[-1]

    def trace(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any, list[dict[str, Any]]]:
        """The output, the final state and, for each layer, every step's gates, "hidden" and (LSTM) "cell" state.

        Each is laid out as the output is, with the directions side by side. This runs on the reference backend.
        """
        traces: list[dict[str, Any]] = []
        return *self._call(input, hx, traces), traces

    def _call(self, input: Tensor | PackedSequence, hx: Any, traces: list[Trace] | None) -> tuple[Any, Any]:
        order = unsorted = None
        if isinstance(input, PackedSequence):
            batched, layout, (rows, _, order, unsorted) = True, Layout.of(input), input
        elif (dimensions := input.dim()) in (2, 3):
            batched = dimensions == 3
            padded = (
                input.unsqueeze(1) if not batched else input.transpose(0, 1) if self.batch_first else input
            )
            rows, layout = padded.flatten(0, 1), Layout.of(padded)
        else:
            raise ValueError(
                f"{type(self).__name__}: Expected input to be 2D or 3D, got {dimensions}D instead"
            )
        dtype = compute_dtype(rows)
        states = self._initial_states(hx, rows, dtype, layout, batched)
        if order is not None and hx is not None:
            states = [state.index_select(1, order) for state in states]

        output, states = self._run(rows, dtype, layout, states, traces)

        def like_input(result: Tensor) -> Any:
            if layout.batch_sizes is not None:
                return PackedSequence._make((result, layout.batch_sizes, order, unsorted))
            if not batched:
                return result
            result = result.reshape(layout.steps, layout.rows, result.shape[1])
            return result.transpose(0, 1) if self.batch_first else result

        for trace in traces or ():
            trace.update({name: like_input(values) for name, values in trace.items()})
        if unsorted is not None:
            states = [state.index_select(1, unsorted) for state in states]
        states = states if batched else [state.squeeze(1) for state in states]
        return like_input(output), tuple(states) if len(states) == 2 else states[0]

    def _initial_states(
        self, hx: Any, rows: Tensor, dtype: torch.dtype, layout: Layout, batched: bool
    ) -> list[Tensor]:
        """[layers * D, B, H] each. Everything is checked here, as the fused kernels take shapes on trust."""
        weight, has_memory = self._weight("weight_ih_l0"), self.step.cell.has_cell_state
        if rows.shape[1:] != (self.input_size,):
            raise RuntimeError(
                f"input.size(-1) must be equal to input_size. Expected {self.input_size}, got {rows.shape[-1]}"
            )
        if layout.steps == 0:
            raise RuntimeError("Expected sequence length to be larger than 0 in RNN")
        if rows.dtype != weight.dtype and (dtype != compute_dtype(weight) or not rows.is_floating_point()):
            raise ValueError(f"RNN input dtype ({rows.dtype}) does not match weight dtype ({weight.dtype})")
        count = self.num_layers * (1 + self.bidirectional)
        widths = (self.proj_size or self.hidden_size, self.hidden_size)[: 1 + has_memory]
        if hx is None:
            states = [weight.new_zeros(count, layout.rows, width) for width in widths]
        else:
            states = list(hx) if has_memory else [hx]
            expected = [(count, layout.rows, width) if batched else (count, width) for width in widths]
            if (given := [tuple(state.shape) for state in states]) != expected:
                raise RuntimeError(f"Expected hidden size {expected}, got {given}")
            states = states if batched else [state.unsqueeze(1) for state in states]
        if not weight.device == layout.device == states[0].device == states[-1].device:
            raise RuntimeError(f"The input and the state must be on the layer's device, {weight.device}")
        return states

    def _weight(self, name: str) -> Tensor:
        """A module's attributes are slow to find. Only a weight that is computed, as by a norm, has to be one."""
        parameter = self._parameters.get(name)
        return getattr(self, name) if parameter is None else parameter

    def layer_weights(self, layer: int) -> list[dict[str, Tensor]]:
        """Each direction's weights for one call, after weight dropout."""
        directions, shapes = [], self._shapes(layer)
        for suffix in self._suffixes(layer):
            weights = {}
            for name, shape in shapes.items():
                weights[name] = weight = self._weight(name + suffix)
                if weight.shape != shape:
                    raise RuntimeError(
                        f"{name}{suffix} must have the shape {shape}, not {tuple(weight.shape)}"
                    )
            if self.training and self.weight_dropout:
                weights["weight_hh"] = dropped(weights["weight_hh"], self.weight_dropout)
            directions.append(weights)
        return directions

    def _run(
        self,
        rows: Tensor,
        dtype: torch.dtype,
        layout: Layout,
        states: list[Tensor],
        traces: list[Trace] | None,
    ) -> tuple[Tensor, list[Tensor]]:
        packed, masked = layout.batch_sizes is not None, self.training and self.recurrent_dropout > 0
        request = Request(self.step, rows, packed, self.proj_size > 0, masked)
        backend = request.choose(self.backend) if traces is None else "reference"
        dropout = self.dropout if self.training else 0.0
        sums = self.bidirectional and self.merge == "sum"
        # cuDNN's own dropout keeps a random state, which is slow to reseed and which a graph cannot capture.
        own_masks = dropout and (self.locked_dropout or rows.is_cuda)
        if backend == "vendor" and not sums and not own_masks:
            return self._run_vendor(rows, layout, states, range(self.num_layers), dropout)
        finals, layers = [], self.num_layers
        by_layer = zip(*[state.chunk(layers) for state in states], strict=True) if layers > 1 else [states]
        for layer, own_states in enumerate(by_layer):
            if layer and dropout:
                rows = drop_rows(rows, layout, dropout, self.locked_dropout)
            if backend == "vendor":
                rows, final = self._run_vendor(rows, layout, own_states, [layer], 0.0)
            else:
                rows, final = self._run_layer(backend, rows, dtype, layout, own_states, layer, traces)
            rows = torch.add(*rows.chunk(2, -1)) if sums else rows
            finals.append(final)
        joined = [torch.cat(parts) for parts in zip(*finals, strict=True)] if layers > 1 else finals[0]
        return rows, [as_type(final, state.dtype) for final, state in zip(joined, states, strict=True)]

    def _run_vendor(
        self, rows: Tensor, layout: Layout, states: Sequence[Tensor], layers: Sequence[int], dropout: float
    ) -> tuple[Tensor, list[Tensor]]:
        dtype = compute_dtype(rows)
        weights = [
            weight for layer in layers for each in self.layer_weights(layer) for weight in each.values()
        ]
        as_stored = len(layers) == self.num_layers and self.merge == "concat" and dtype == weights[0].dtype
        if rows.is_cuda and not (as_stored and not (self.training and self.weight_dropout)):
            weights = vendor.in_one_block(weights, dtype)
        weights, states = (
            [weight.to(dtype) for weight in weights],
            [state.to(dtype).contiguous() for state in states],
        )
        # cuDNN keeps nothing for a backward pass unless it is told that it trains.
        training = self.training or torch.is_grad_enabled()
        return vendor.recur(
            self.step.cell, layout, rows.to(dtype), states, weights, len(layers), dropout, training
        )

    def _run_layer(
        self,
        backend: str,
        rows: Tensor,
        dtype: torch.dtype,
        layout: Layout,
        states: Sequence[Tensor],
        layer: int,
        traces: list[Trace] | None,
    ) -> tuple[Tensor, list[Tensor]]:
        state_dtype = dtype if dtype == torch.float64 else torch.float32
        hidden, memory = as_type(states[0], state_dtype), as_type(states[-1], state_dtype)
        mask = None
        if self.training and self.recurrent_dropout:
            mask = dropout_mask(tuple(hidden.shape), self.recurrent_dropout, state_dtype, hidden.device)
        weights = self.layer_weights(layer)
        if backend != "reference":
            call = LayerCall(self.step, layout, mask, dtype)
            output, *finals = fused.recur(load_passes(backend), call, rows, hidden, memory, weights)
        else:
            if traces is not None:
                traces.append({})
            trace = traces[-1] if traces else None
            output, *finals = reference.recur(self.step, layout, rows, hidden, memory, mask, weights, trace)
        return output, finals[: len(states)]

    def extra_repr(self) -> str:
        options = {
            "peephole": bool(self.step.cell.peepholes),
            "layer_norm": self.step.layer_norm,
            "recurrent_dropout": self.recurrent_dropout,
            "weight_dropout": self.weight_dropout,
            "locked_dropout": self.locked_dropout,
            "merge": self.merge != "concat" and self.merge,
            "backend": self.backend != "auto" and self.backend,
        }
        return ", ".join(
            [super().extra_repr(), *(f"{name}={value!r}" for name, value in options.items() if value)]
        )
