"""Exact SHAP values of single trees and of sums of trees. Both modules load Numba, so import them lazily."""
