"""The scorer of the ranker: a linear model, boosted trees and a small network."""
