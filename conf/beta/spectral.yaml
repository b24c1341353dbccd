defaults: [/schema/spectral@_here_, _self_]
name: spectral
