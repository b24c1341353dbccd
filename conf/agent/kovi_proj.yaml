defaults: [/schema/agent@_here_, _self_]
name: kovi_proj
