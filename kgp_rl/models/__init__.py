"""The surrogates: exact GP, inducing-point GP, network and mean embedding."""
