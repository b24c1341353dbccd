# Each stage has dynamics of its own, so pooling is wrong.
defaults: [kernel_mdp, _self_]
kwargs: {stage_dependent: true}
