export default { worker: { format: "es" } }; // The worker awaits at its top level.
