"""A linear layer for packed rows."""

from torch import Tensor, nn

from nlp_lstm.kernels.linear import linear


class Linear(nn.Linear):
    """`torch.nn.Linear` on the products of `kernels.linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
