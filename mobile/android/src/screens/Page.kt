package pqwg.app.screens

import android.app.Activity
import android.app.AlertDialog
import android.content.Intent
import android.os.Bundle
import android.view.View
import android.view.WindowInsets
import android.widget.ListView
import android.widget.TextView
import pqwg.app.Offer
import pqwg.app.R
import pqwg.app.State
import pqwg.app.Tone
import pqwg.app.app

/** A title over a list, which is drawn anew from the state whenever that changes. */
abstract class Page : Activity() {
    private lateinit var adapter: ItemAdapter
    private val watcher = Runnable(::refresh)

    /** The tunnel that this page is about. */
    protected val id: String get() = intent.getStringExtra(ID).orEmpty()

    protected abstract fun MutableList<Item>.describe(state: State)

    override fun onCreate(saved: Bundle?) {
        super.onCreate(saved)
        window.setDecorFitsSystemWindows(false)
        setContentView(R.layout.page)
        val list = requireViewById<ListView>(R.id.list)
        adapter = ItemAdapter(list)
        list.adapter = adapter
        list.itemsCanFocus = true
        requireViewById<View>(R.id.back).setOnClickListener { finish() }
        requireViewById<View>(R.id.page).setOnApplyWindowInsetsListener { page, insets ->
            val bars = insets.getInsets(WindowInsets.Type.systemBars() or WindowInsets.Type.displayCutout())
            val density = resources.displayMetrics.density
            val spare = (maxOf(0, resources.configuration.screenWidthDp - MAX_WIDTH_DP) * density / 2).toInt()
            page.setPadding(maxOf(bars.left, spare), bars.top, maxOf(bars.right, spare), 0)
            // The list scrolls under the navigation bar, and ends above it.
            list.setPadding(0, 0, 0, bars.bottom + (8 * density).toInt())
            insets
        }
    }

    override fun onStart() {
        super.onStart()
        app.tunnels.watch(watcher)
    }

    override fun onStop() {
        app.tunnels.unwatch(watcher)
        super.onStop()
    }

    protected fun refresh() {
        val state = app.tunnels.state
        if (state.isLoaded && !isFinishing) adapter.show(buildList { describe(state) })
    }

    protected fun name(words: String) {
        val view = requireViewById<TextView>(R.id.page_title)
        if (view.text.toString() == words) return
        view.text = words
        title = words
    }

    protected fun intentFor(page: Class<out Page>, id: String): Intent = Intent(this, page).putExtra(ID, id)

    protected fun present(offer: Offer) {
        app.offer = offer
        startActivity(Intent(this, AddActivity::class.java))
    }

    protected fun askToRemove(id: String, name: String) {
        AlertDialog.Builder(this)
            .setTitle(getString(R.string.remove_title, name))
            .setMessage(R.string.remove_detail)
            .setNegativeButton(R.string.cancel, null)
            .setPositiveButton(R.string.remove) { _, _ ->
                app.tunnels.remove(id)
                if (this !is TunnelsActivity) finish()
            }
            .show()
    }

    protected fun heading(text: Int): Item = Item.Heading(getString(text))

    protected fun note(text: Int): Item = Item.Note(getString(text))

    protected fun fact(title: Int, detail: String?): Item = Item.Row(getString(title), detail)

    protected fun link(title: Int, detail: String?, icon: Int, onClick: () -> Unit): Item =
        Item.Row(getString(title), detail, icon, onClick = onClick)

    protected fun trouble(title: Int, detail: String): Item =
        Item.Row(getString(title), detail, R.drawable.warning, tone = Tone.BAD, isBanner = true)

    protected fun action(text: Int, isMain: Boolean = true, onClick: () -> Unit): Item =
        Item.Action(getString(text), isMain, onClick)

    companion object {
        const val ID: String = "id"
        private const val MAX_WIDTH_DP = 640
    }
}
