# The same as `kernel`.
defaults: [/schema/kernel@_here_, _self_]
