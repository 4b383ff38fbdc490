"""The Generative Adversarial What-Where Networks of Reed et al. (2016)."""
