"""The compiled projection onto distances, against its reference."""

import pytest
import torch

from pliant.models.common.distance_projection import projected, reference


def test_the_kernel_and_its_adjoint_match_the_reference():
    generator = torch.Generator().manual_seed(0)

    def random(*shape):
        return torch.rand(shape, dtype=torch.float64, generator=generator)

    weights = random(2, 7, 20).softmax(-1).view(2, 7, 4, 5)
    points, rest, weights = (each.requires_grad_() for each in (random(2, 9, 3), random(2, 7, 2, 5), weights))
    keys, floors = torch.tensor([[0, 3, 3, 7, 8], [6, 1, 2, 8, 7]]), points[:, :7, 2].detach() - 0.02
    arguments, upstream = (points, keys, rest, weights, 1.3 * random(2, 7), floors, 4), random(2, 7, 3)
    results = [solve(*arguments) for solve in (projected, reference)]
    assert (results[0][..., 2] == floors).any() and (results[0][..., 2] > floors).any()
    torch.testing.assert_close(*results)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, (points, rest, weights), upstream) for each in results)
    )


@pytest.mark.parametrize(
    ("head", "distance", "expected"), [(0, 2.0, 1.0), (0, 0.5, 0.5), (3, 0.5, 0.8), (3, 2.0, 2.0)]
)
def test_a_head_acts_on_one_side_of_its_length(head, distance, expected):
    points, weights = (
        torch.tensor([[[distance, 0, 0], [0, 0, 0]]]),
        0.05 * torch.eye(4)[head].view(1, 1, 4, 1),
    )
    rest, one = torch.tensor([1.0, 0.8]).view(1, 1, 2, 1), torch.ones(1, 1)
    end = projected(points, torch.tensor([[1]]), rest, weights, one, -one, 100)
    assert end[0, 0].tolist() == pytest.approx([expected, 0, 0], abs=0.01)
