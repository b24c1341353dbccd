defaults: [/schema/kernel@_here_, _self_]
name: rbf
