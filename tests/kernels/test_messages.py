import torch

from pliant.models.splat_graph.decoder import DecoderInputs, NodeTerms, decoded, reference


def test_the_kernel_and_its_adjoint_match_the_reference():
    torch.manual_seed(0)
    batch, count, edges, pushers, rounds = 2, 7, 3, 2, 4

    def random(*shape, scale=1.0):
        return (scale * torch.rand(batch, *shape, dtype=torch.float64)).requires_grad_()

    free, gains, knots = random(count, 3), random(count, edges, 5, scale=0.1), random(count, edges, 2)
    nodes = NodeTerms(*(random(count, 1, scale=0.7) for _ in range(6)), random(count, 3), random(count, 3))
    contacts, centres = random(count, pushers, 2), random(rounds, pushers, 3)
    neighbours, weights = torch.randint(count, (batch, count, edges)), random(count, 3)
    results = []
    for decode in (decoded, reference):
        moved = decode(
            DecoderInputs(free, neighbours, torch.cat([gains, knots], -1), nodes, contacts, centres)
        )
        gradients = torch.autograd.grad(
            (moved * weights).sum(), (free, gains, knots, *nodes, contacts, centres)
        )
        results.append((moved, *gradients))
    assert all(each.abs().max() > 1e-3 for each in results[1])
    torch.testing.assert_close(*results, atol=1e-9, rtol=1e-7)
